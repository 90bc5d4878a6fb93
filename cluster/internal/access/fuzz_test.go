package access

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"strings"
	"testing"
)

func FuzzTokensFile(f *testing.F) {
	f.Add("# teams\nfx write:fx/*,read:ref/prices secret-of-the-fx-desk # why\nops ADMIN secret-of-operations\n")
	f.Add("feed write secret-of-the-feed-00 aeron\nagain read secret-of-the-feed-00\nshort read x\n")
	f.Fuzz(func(t *testing.T, text string) {
		tokens, _ := parseTokens("tokens", text)
		for _, token := range tokens {
			if token.Role < Read || token.Role > Admin || !validName.MatchString(token.Name) {
				t.Errorf("the file gives %+v", token.Caller)
			}
		}
		// Each token is found by one word of the file, and by no other.
		found := map[string]bool{}
		for word := range strings.FieldsSeq(text) {
			if _, _, known := tokens.Find(word); known {
				found[word] = true
			}
		}
		if len(found) != len(tokens) {
			t.Errorf("%d words open %d tokens", len(found), len(tokens))
		}
	})
}

func FuzzCertificateUnits(f *testing.F) {
	f.Add("tapedeck-write:fx/*\ntapedeck-read:ref/prices\nTrading")
	f.Add("TAPEDECK-Member")
	f.Add("tapedeck-admin\ntapedeck-read:a,member:b")
	f.Fuzz(func(t *testing.T, lines string) {
		holder := func(units []string) Caller {
			return callerOf(&x509.Certificate{Subject: pkix.Name{CommonName: "desk", OrganizationalUnit: units}})
		}
		caller := holder(strings.Split(lines, "\n"))
		if caller.Role == Anyone {
			return
		}
		if renewed := holder(unitsOf(caller)); renewed != caller || caller.Scoped() && caller.Role > Admin {
			t.Errorf("%+v is renewed as %+v", caller, renewed)
		}
	})
}
