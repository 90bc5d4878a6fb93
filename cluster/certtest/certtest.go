// Package certtest hands what "clusterctl certs" does to the project's tests outside this folder. It is not part of the
// promised API.
package certtest

import (
	"crypto/tls"
	"path/filepath"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/credfile"
)

// Files names a certificate, its key and their CA.
type Files = credfile.Files

// Door says where a token is good.
type Door = access.Door

// The doors.
const (
	MainDoor  = access.MainDoor
	AeronDoor = access.AeronDoor
)

// Authority is a CA and a tokens file. Its methods fail the test on an error. They take rights as the tokens file
// has them: a role, or a list such as "write:fx/*,read:ref".
type Authority struct {
	t       testing.TB
	folder  access.Folder
	expires time.Time
}

// New makes a CA in a folder.
func New(t testing.TB, dir string) *Authority {
	a := &Authority{t: t, folder: access.Folder(dir), expires: time.Now().AddDate(1, 0, 0)}
	_, err := a.folder.Init(a.expires)
	a.must(err)
	return a
}

// Member makes a member's certificate.
func (a *Authority) Member(name, host string) Files {
	_, err := a.folder.Issue(access.Caller{Name: name, Role: access.Member}, []string{host}, a.expires)
	a.must(err)
	return a.folder.Files(name)
}

// Certificate makes a client's certificate.
func (a *Authority) Certificate(name, rights string) Files {
	_, err := a.folder.Issue(a.caller(name, rights), nil, a.expires)
	a.must(err)
	return a.folder.Files(name)
}

// Token adds a token to TokensFile, and returns its secret.
func (a *Authority) Token(name, rights string, door Door) string {
	path, _, err := a.folder.AddToken(a.caller(name, rights), door)
	a.must(err)
	secret, err := credfile.ReadSecret(path)
	a.must(err)
	return secret
}

// TokensFile is the members' list of tokens.
func (a *Authority) TokensFile() string { return filepath.Join(string(a.folder), "tokens") }

// ClientTLS trusts the CA, and shows the certificate unless that is zero.
func (a *Authority) ClientTLS(certificate Files) *tls.Config {
	certificate.CA = a.folder.Files("").CA
	config, err := credfile.ClientConfig(certificate)
	a.must(err)
	return config
}

func (a *Authority) caller(name, rights string) access.Caller {
	if role, err := access.ParseRole(rights); err == nil {
		return access.Caller{Name: name, Role: role}
	}
	grants, err := access.ParseGrants(rights, access.Anyone)
	a.must(err)
	return grants.Holder(name)
}

func (a *Authority) must(err error) {
	a.t.Helper()
	if err != nil {
		a.t.Fatal(err)
	}
}
