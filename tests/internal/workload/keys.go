package workload

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/certtest"
	"github.com/tapedeck/tapedeck/cluster/client"
)

// Keys are the credentials of a round. The zero value is for one without TLS.
type Keys struct {
	// Authority makes the members' certificates.
	Authority *certtest.Authority
	// Root may do anything. The next three have the role admin, write and read on the round's channels alone.
	Root, Keeper, Writer, Reader client.Options
	// Outsider is an admin of other channels, and Stranger has a token that nobody has issued.
	Outsider, Stranger client.Options
	// Aeron and AeronOutsider are tokens for that door.
	Aeron, AeronOutsider string
	// SourceTokenFile is what a standby shows its source.
	SourceTokenFile string
}

// NewKeys makes a CA, certificates and tokens in a folder.
func NewKeys(t testing.TB, dir string) Keys {
	a := certtest.New(t, dir)
	trusting := a.ClientTLS(certtest.Files{})
	certificate := func(name, rights string) client.Options {
		return client.Options{TLS: a.ClientTLS(a.Certificate(name, rights))}
	}
	token := func(name, rights string) client.Options {
		return client.Options{TLS: trusting, Token: a.Token(name, rights, certtest.MainDoor)}
	}
	a.Token("standby", "admin", certtest.MainDoor)
	return Keys{
		SourceTokenFile: filepath.Join(dir, "standby.token"),

		Authority:     a,
		Root:          token("root", "admin"),
		Keeper:        token("keeper", "admin:"+desk+"*"),
		Writer:        token("writer", "write:"+desk+"*"),
		Reader:        certificate("reader", "read:"+desk+"*"),
		Outsider:      certificate("outsider", "admin:other/*"),
		Stranger:      client.Options{TLS: trusting, Token: "a-token-that-nobody-has-issued"},
		Aeron:         a.Token("application", "write:"+FeedChannel, certtest.AeronDoor),
		AeronOutsider: a.Token("other-application", "admin:other/*", certtest.AeronDoor),
	}
}

// desk begins the name of each of a round's channels.
const desk = "desk/"

// Channel returns a name that the round's credentials cover.
func Channel(name string) string { return desk + name }

// Secured reports whether there are credentials.
func (k Keys) Secured() bool { return k.Authority != nil }

// Dial returns a new client of a round's cluster.
type Dial func(credentials client.Options, timeout time.Duration) *client.Client

// Trespassers returns clients that give up soon.
func (k Keys) Trespassers(dial Dial) Trespassers {
	const timeout = 2 * time.Second
	return Trespassers{dial(k.Outsider, timeout), dial(k.Stranger, timeout), dial(k.Reader, timeout)}
}
