package access

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/tapedeck/tapedeck/cluster/internal/credfile"
)

const secret = "hidden-0123456789"

var nextYear = time.Now().AddDate(1, 0, 0)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func save(path, text string) string { return must(path, os.WriteFile(path, []byte(text), 0o600)) }

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "hidden") {
		t.Errorf("got %v, want %q and no secret", err, words)
	}
}

// savedForms are the ways in which editors and shells save a text.
func savedForms(text string) []string {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	utf16 := must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf))
	return []string{
		text,
		crlf,
		strings.ReplaceAll(text, "\n", "\r"),
		"\uFEFF" + crlf,
		utf16,
		strings.TrimSpace(text),
		"\n" + text + "\n\n",
	}
}

func newFolder(t *testing.T) Folder {
	f := Folder(t.TempDir())
	must(f.Init(nextYear))
	must(f.Issue(Caller{Name: "n1", Role: Member}, []string{"N1.example:7101"}, nextYear))
	return f
}

func TestTokensAsUsersSaveThem(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	for _, text := range savedForms("# who\n app\tWrite  " + secret + " # since May\nops admin other-" + secret + "\n") {
		tokens := must(WatchTokens(save(path, text))).Current()
		if caller, _, _ := tokens.Find(secret); caller != (Caller{Name: "app", Role: Write}) || len(tokens) != 2 {
			t.Errorf("%q gave %v of %d", text, caller, len(tokens))
		}
	}
	for _, mark := range []string{" aeron", "\tAeron ", " AERON # the engine"} {
		for _, text := range savedForms("app write " + secret + mark + "\n") {
			if _, door, found := must(WatchTokens(save(path, text))).Current().Find(secret); !found || door != AeronDoor {
				t.Errorf("%q gave the door %q, %v", text, door, found)
			}
		}
	}
	for _, text := range savedForms(secret + "\n") {
		if got := must(credfile.ReadSecret(save(path, text))); got != secret {
			t.Errorf("%q gave %q", text, got)
		}
	}
}

func TestBadTokensNameTheLineAndNoSecret(t *testing.T) {
	for text, words := range map[string]string{
		"":                           "empty",
		secret:                       "line 1: write NAME ROLE SECRET",
		"\napp " + secret + " read":  "line 2: the role",
		"app member " + secret:       "the role",
		"a read " + secret + " aero": `and then "aeron"`,
		"app read hidden":            "at least 16",
		`app read "` + secret + `"`:  "quotes",
		"<app> read " + secret:       "a name",
		"a read " + secret + "\nb admin " + secret: "line 1 has the same secret",
		strings.Repeat("#", 1<<20+1):               "over 1MiB",
	} {
		_, err := WatchTokens(save(filepath.Join(t.TempDir(), "file"), text))
		wantError(t, err, words)
	}
}

func TestOnlyTheGoodLinesOfABadTokensFileWork(t *testing.T) {
	path := save(filepath.Join(t.TempDir(), "file"), "app read "+secret)
	tokens := must(WatchTokens(path))
	expect := func(wantChange, wantErr bool, role Role) {
		t.Helper()
		changed, err := tokens.Refresh()
		if caller, _, _ := tokens.Current().Find(secret); changed != wantChange || (err != nil) != wantErr || caller.Role != role {
			t.Fatalf("got %v, %v and the role %v", changed, err, caller.Role)
		}
	}
	save(path, "app adm")
	expect(false, false, Read) // it may still be being written
	expect(true, true, Anyone)
	expect(false, false, Anyone) // reported once
	save(path, "typo\napp write "+secret)
	expect(false, false, Anyone)
	expect(true, false, Write) // the same complaint about line 1
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	expect(false, false, Write)
	expect(true, true, Anyone)
	wantError(t, tokens.Problem(), "no such file")
	save(path, "app admin "+secret)
	expect(false, false, Anyone)
	expect(true, false, Admin)
	if err := tokens.Problem(); err != nil {
		t.Errorf("a good file leaves the problem %v", err)
	}
}

func TestPEMAsUsersSaveIt(t *testing.T) {
	files := newFolder(t).Files("n1")
	for _, path := range []string{files.Cert, files.Key, files.CA} {
		for _, text := range savedForms(must(credfile.ReadText(path))) {
			save(path, text)
			if _, err := WatchKeys(files, "n1.example"); err != nil {
				t.Errorf("%s as %.40q: %v", path, text, err)
			}
		}
	}
}

func TestAMemberRefusesFilesThatOthersWould(t *testing.T) {
	f, other := newFolder(t), newFolder(t).Files("n1")
	must(f.Issue(Caller{Name: "ops", Role: Admin}, nil, nextYear))
	must(f.Issue(Caller{Name: "old", Role: Member}, []string{"n1.example"}, time.Now().Add(-time.Minute)))
	must(f.Issue(Caller{Name: "n2", Role: Member}, []string{"n2.example"}, nextYear))
	own, ca := f.Files("n1"), must(credfile.ReadText(f.Files("").CA))
	for words, files := range map[string]Files{
		"a client's certificate":      f.Files("ops"),
		"expired":                     f.Files("old"),
		"renew --host":                f.Files("n2"),
		"unknown authority":           {Cert: own.Cert, Key: own.Key, CA: other.CA},
		"not the unencrypted PEM key": {Cert: own.Cert, Key: other.Key, CA: own.CA},
		"holds no PEM certificate":    {Cert: own.Key, Key: own.Cert, CA: own.CA},
		"cut short":                   {Cert: own.Cert, Key: own.Key, CA: save(f.path("cut"), ca+ca[:100])},
	} {
		_, err := WatchKeys(files, "n1.example")
		wantError(t, err, words)
	}
}

func TestAPeerMustBeAMemberAtThatHost(t *testing.T) {
	f := newFolder(t)
	must(f.Issue(Caller{Name: "ops", Role: Admin}, nil, nextYear))
	must(f.Issue(Caller{Name: "old", Role: Member}, nil, time.Now().Add(-time.Minute)))
	config := PeerConfig(must(WatchKeys(f.Files("n1"), "n1.example")))
	for _, c := range []struct {
		from       Folder
		name, host string
		trusted    bool
	}{
		{f, "n1", "n1.example", true}, {f, "n1", "127.0.0.1", true},
		{f, "n1", "n2.example", false}, {f, "n1", "127.0.0.2", false}, {f, "n1", "", false},
		{f, "ops", "localhost", false}, {f, "old", "localhost", false}, {newFolder(t), "n1", "n1.example", false},
	} {
		err := config.VerifyConnection(tls.ConnectionState{
			ServerName:       c.host,
			PeerCertificates: []*x509.Certificate{must(c.from.read(c.name))},
		})
		if _, refused := errors.AsType[*tls.CertificateVerificationError](err); refused == c.trusted {
			t.Errorf("%s at %q: %v", c.name, c.host, err)
		}
	}
}

func TestACertificateHasOneRoleOrNone(t *testing.T) {
	for units, want := range map[string]Role{"Sales,Tapedeck-Write": Write, "admin": Anyone, "tapedeck-read,tapedeck-admin": Anyone} {
		if got := callerOf(&x509.Certificate{Subject: pkix.Name{OrganizationalUnit: strings.Split(units, ",")}}); got.Role != want {
			t.Errorf("%s: got %v", units, got.Role)
		}
	}
}

func TestAFolderLosesNoKey(t *testing.T) {
	f := newFolder(t)
	keys := func() string {
		return must(credfile.ReadText(f.Files("ca").Key)) + must(credfile.ReadText(f.Files("n1").Key))
	}
	before := keys()
	_, err := f.Init(nextYear)
	wantError(t, err, "never overwritten")
	for name, words := range map[string]string{"CA": "never overwritten", "n1": "already has", "../n1": "a name is"} {
		_, err = f.Issue(Caller{Name: name, Role: Read}, nil, nextYear)
		wantError(t, err, words)
	}
	renewed := must(f.Renew("n1", []string{"10.0.0.1"}, nextYear.AddDate(5, 0, 0)))
	if !slices.Contains(renewed.Hosts, "n1.example") || renewed.Expires.After(nextYear) || keys() != before {
		t.Errorf("renewed as %+v, or a key changed", renewed)
	}
	must(WatchKeys(f.Files("n1"), "10.0.0.1"))
	secretPath, tokensPath, err := f.AddToken(Caller{Name: "app", Role: Write}, MainDoor)
	for _, path := range []string{must(secretPath, err), tokensPath, f.Files("ca").Key, f.Files("n1").Key} {
		if mode := must(os.Stat(path)).Mode().Perm(); mode != secretMode {
			t.Errorf("%s has the mode %o", path, mode)
		}
	}
}

func TestATokenOpensOnlyItsOwnDoor(t *testing.T) {
	f := Folder(t.TempDir())
	secrets := map[Door]string{}
	for _, door := range []Door{MainDoor, AeronDoor} {
		path, _, err := f.AddToken(Caller{Name: "app" + string(door), Role: Write}, door)
		secrets[door] = must(credfile.ReadSecret(must(path, err)))
	}
	credentials := must(LoadCredentials(Files{}, "", f.path("tokens")))
	for _, c := range []struct {
		secret  string
		shownAt Door
		refusal string
	}{
		{secrets[MainDoor], MainDoor, ""},
		{secrets[AeronDoor], AeronDoor, ""},
		{secrets[AeronDoor], MainDoor, "only for Aeron clients"},
		{secrets[MainDoor], AeronDoor, "in the clear; replace it"},
		{"", AeronDoor, "needs a credential"},
	} {
		caller, err := credentials.Identify(Proof{HasToken: true, Secret: c.secret, Door: c.shownAt})
		if c.refusal != "" {
			wantError(t, err, c.refusal)
		} else if caller != (Caller{Name: "app" + string(c.shownAt), Role: Write}) {
			t.Errorf("at the door %q the caller is %v: %v", c.shownAt, caller, err)
		}
	}
}
