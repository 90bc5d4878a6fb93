package mirror

import (
	"cmp"
	"strings"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/credfile"
	"github.com/tapedeck/tapedeck/transport"
)

// Credentials is what a member shows to other clusters: the files of its source_ settings.
type Credentials struct {
	// Member is its name, for messages.
	Member    string
	TLS       access.Files
	TokenFile string
	Network   transport.Network
}

// Check reads the files, so that a bad one stops the member from starting.
func (c Credentials) Check() error {
	_, err := c.options(nil)
	return err
}

// options reads the files afresh, for a client of addresses that a caller has named. Such a client never
// shows the member's own certificate, and shows a token only to an address that source_tls_ca vouches for.
func (c Credentials) options(addresses []string) (client.Options, error) {
	for _, address := range addresses {
		if isSocket(address) {
			return client.Options{}, fault.New(fault.Invalid, "a source cannot be a Unix socket; name it as HOST:PORT")
		}
	}
	options := client.Options{Timeout: sourceTimeout, Dialer: c.Network, OneSite: true}
	var tlsErr, tokenErr error
	if c.TLS.CA != "" {
		options.TLS, tlsErr = credfile.ClientConfig(c.TLS)
	}
	if c.TokenFile != "" {
		options.Token, tokenErr = credfile.ReadSecret(c.TokenFile)
	}
	if err := cmp.Or(tlsErr, tokenErr); err != nil {
		return client.Options{}, fault.New(fault.Invalid, "the source_ settings of %s: %v", c.Member, err)
	}
	return options, nil
}

func isSocket(address string) bool { return strings.HasPrefix(address, "unix:") }
