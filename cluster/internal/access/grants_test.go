package access

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/credfile"
)

func TestGrantsAreReadIntoOneForm(t *testing.T) {
	for written, want := range map[string]Grants{
		"fx/*,ref/prices":         "write:fx/*,write:ref/prices",
		" fx/* , READ:ref/prices": "read:ref/prices,write:fx/*",
		"a,a,write:a":             "write:a",
		"aeron:10.0.0.1:9,börse":  "write:aeron:10.0.0.1:9,write:börse",
		"write:read:x,member:x":   "write:member:x,write:read:x",

		"": "", "a,,b": "", "read:": "", "a b": "", "a\nb admin": "", "\xff": "", strings.Repeat("x", maxGrantsSize): "",
	} {
		if got, err := ParseGrants(written, Write); got != want || (err != nil) != (want == "") {
			t.Errorf("%.20q gave %q, %v", written, got, err)
		}
	}
}

func TestAPatternMatches(t *testing.T) {
	for _, c := range []struct{ pattern, yes, no string }{
		{"fx", "fx", "fx/a fxa FX f"},
		{"fx/*", "fx/ fx/a fx/spot/eur", "fx fxa a/fx/b"},
		{"*/prices", "a/prices a/b/prices", "prices a/prices2"},
		{"a*b*a", "aba abba aXbYbZa", "a ab aa"},
		{"a*a", "aa aba", "a"},
		{"a?[b]", "a?[b]", "axb"},
	} {
		for channel := range strings.FieldsSeq(c.yes + " " + c.no) {
			if want := slices.Contains(strings.Fields(c.yes), channel); matches(c.pattern, channel) != want {
				t.Errorf("%q on %q is not %v", c.pattern, channel, want)
			}
		}
	}
}

func TestASnapshotGoesWithItsRecording(t *testing.T) {
	c := &catalog.Catalog{}
	for id, channel := range []string{"fx/eur", "ref/prices", "rates", "tapedeck.snapshot/4/loop"} {
		c.Recordings.Put(&catalog.Recording{ID: catalog.RecordingID(id + 1), Channel: channel, Spans: []catalog.Span{{ID: 1}}})
	}
	caller := must(ParseGrants("write:fx/*,read:fx/eur,read:ref/prices,admin:t*", Anyone)).Holder("desk")
	for subject, want := range map[string]Role{"1": Write, "2": Read, "3": Anyone, "4": Anyone, "9": Anyone, "x": Anyone} {
		if got := caller.RoleOn(c, "tapedeck.snapshot/"+subject+"/book"); got != want {
			t.Errorf("on a snapshot of %s the role is %s, want %s", subject, got, want)
		}
	}
}

// Release 0.1.0 looks for a bare role, in a token's second field and in a certificate's units.
func TestAScopedCredentialKeepsItsScopeAndNamesNoBareRole(t *testing.T) {
	f, desk := Folder(t.TempDir()), must(ParseGrants("fx/*,read:ref/prices", Write)).Holder("desk")
	must(f.Init(nextYear))
	must(f.Issue(desk, nil, nextYear))
	must(f.Renew("desk", nil, nextYear))
	certificate := must(f.read("desk"))
	if got := callerOf(certificate); got != desk {
		t.Errorf("the renewed certificate is %+v", got)
	}
	secretPath, tokensPath, err := f.AddToken(desk, AeronDoor)
	got, door, _ := must(WatchTokens(must(tokensPath, err))).Current().Find(must(credfile.ReadSecret(secretPath)))
	if got != desk || door != AeronDoor {
		t.Errorf("the token is %+v at %q", got, door)
	}
	for _, word := range append(strings.Fields(must(credfile.ReadText(tokensPath))), credfile.RightsIn(certificate)...) {
		if _, err := ParseRole(word); err == nil {
			t.Errorf("there is the bare role %q", word)
		}
	}

	for _, units := range []string{"tapedeck-admin tapedeck-read:a", "tapedeck-member:a", "tapedeck-read:a tapedeck-read:"} {
		if got := callerOf(&x509.Certificate{Subject: pkix.Name{OrganizationalUnit: strings.Fields(units)}}); got != (Caller{}) {
			t.Errorf("%s gave %+v", units, got)
		}
	}
}

func FuzzParseGrants(f *testing.F) {
	f.Add("fx/*, read:ref/prices,a*b*", "fx/eur")
	f.Fuzz(func(t *testing.T, written, channel string) {
		grants, err := ParseGrants(written, Write)
		if err != nil {
			return
		}
		tokens, err := parseTokens("tokens", "desk "+string(grants)+" a-secret-of-some-length")
		if err != nil || len(tokens) != 1 || tokens[0].Caller != grants.Holder("desk") || !tokens[0].Scoped() {
			t.Fatalf("%q came back from a tokens file as %+v, %v", grants, tokens, err)
		}
		if role := grants.roleOn(channel); role > tokens[0].Role {
			t.Fatalf("%q gives the role %s on %q", grants, role, channel)
		}
	})
}
