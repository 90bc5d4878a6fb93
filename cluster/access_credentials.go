package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/transport"
)

const (
	reloadEvery   = 500 * time.Millisecond
	expiryWarning = 14 * 24 * time.Hour
)

// credentials is what a member proves itself with, and judges callers by.
type credentials struct {
	keys   *access.Watched[access.Keys]   // nil without TLS
	tokens *access.Watched[access.Tokens] // nil without a tokens file
	// own holds the secret with which a single node without TLS calls itself.
	own access.Tokens
	// revoked is the catalog's list. Only the state machine changes it.
	revoked atomic.Pointer[catalog.Head]
	// current ends at the next reload or revocation.
	current atomic.Pointer[generation]
}

type generation struct {
	context.Context
	end context.CancelFunc
}

// loadCredentials also makes the dialer present them.
func loadCredentials(config Config, dialer *transport.Dialer) (c *credentials, err error) {
	c = &credentials{}
	c.nextGeneration()
	if config.TLSCert != "" {
		host, _, _ := net.SplitHostPort(config.address())
		if err := checkAddress("advertise", config.address()); err != nil {
			return nil, err
		}
		if c.keys, err = access.WatchKeys(access.Files{Cert: config.TLSCert, Key: config.TLSKey, CA: config.TLSCA}, host); err != nil {
			return nil, fault.New(fault.Invalid, "TLS: %v", err)
		}
		dialer.TLS = access.PeerConfig(c.keys)
		verify := dialer.TLS.VerifyConnection
		dialer.TLS.VerifyConnection = func(state tls.ConnectionState) error {
			return cmp.Or(verify(state), c.checkNotRevoked(state.PeerCertificates[0]))
		}
	}
	if config.Tokens != "" {
		if c.tokens, err = access.WatchTokens(config.Tokens); err != nil {
			return nil, fault.New(fault.Invalid, "tokens: %v", err)
		}
		if c.keys == nil {
			dialer.Token = rand.Text()
			c.own = c.own.With(access.Caller{Name: config.Name, Role: access.Member}, dialer.Token)
		}
	}
	_, err = config.sourceDialer(nil)
	return c, err
}

func (c *credentials) required() bool { return c.keys != nil || c.tokens != nil }

func (c *credentials) nextGeneration() {
	ctx, end := context.WithCancel(context.Background())
	if last := c.current.Swap(&generation{ctx, end}); last != nil {
		last.end()
	}
}

// troubles says which files could not be reloaded. Each goes after the member's name in a sentence.
func (c *credentials) troubles() (troubles []string) {
	if c.tokens != nil && c.tokens.Problem() != nil {
		troubles = append(troubles, fmt.Sprintf("takes only the tokens on good lines of its file: %v", c.tokens.Problem()))
	}
	if c.keys != nil && c.keys.Problem() != nil {
		troubles = append(troubles, fmt.Sprintf("cannot reload its certificates, and keeps the old ones: %v", c.keys.Problem()))
	}
	return troubles
}

// keepCredentials follows the files.
func (m *member) keepCredentials() {
	c, daily := m.credentials, m.log.Sample(&zerolog.BurstSampler{Burst: 1, Period: 24 * time.Hour})
	refresh := func(what, ifBad string, refresh func() (bool, error)) {
		changed, err := refresh()
		if err != nil {
			m.log.Warn().Err(err).Msg(ifBad)
		} else if changed {
			m.log.Info().Msgf("reloaded the %s", what)
		}
		if changed {
			c.nextGeneration()
			m.dialer.CloseIdle() // those connections stand for the old certificate
		}
	}
	for c.required() && wait.Sleep(m.ctx, reloadEvery) {
		if c.tokens != nil {
			refresh("tokens", "only the tokens on good lines work", c.tokens.Refresh)
		}
		if c.keys != nil {
			refresh("certificates", "keeping the old certificates", c.keys.Refresh)
			if expires := c.keys.Current().Own.Leaf.NotAfter; time.Until(expires) < expiryWarning {
				daily.Warn().Time("expires", expires).Msg("this member's certificate is running out; renew it with \"clusterctl certs renew\"")
			}
		}
	}
}

// warnOfMismatches tells a starting member's operator why the others will not talk to it.
func (m *member) warnOfMismatches() {
	for _, g := range m.greetContacts(func(greeting) bool { return false }) {
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](g.err); untrusted || errors.Is(g.err, fault.Unauthorized) || errors.Is(g.err, fault.Forbidden) {
			m.log.Warn().Err(g.err).Str("peer", g.Address).Msg("this member's credentials and a peer's do not match")
		}
	}
}

// sourceDialer is for replicating from addresses that a client has named, and reads the source_ files
// afresh. It never shows the member's own certificate, and shows a token only to an address that has
// proved itself by source_tls_ca. Its TLS and Token also serve as client.Options.
func (c Config) sourceDialer(addresses []string) (*transport.Dialer, error) {
	for _, address := range addresses {
		if strings.HasPrefix(address, "unix:") {
			return nil, fault.New(fault.Invalid, "a source cannot be a Unix socket; name it as HOST:PORT")
		}
	}
	dialer := &transport.Dialer{Dial: c.Env.network().Dial}
	var tlsErr, tokenErr error
	if c.SourceTLSCA != "" {
		dialer.TLS, tlsErr = access.ClientConfig(access.Files{Cert: c.SourceTLSCert, Key: c.SourceTLSKey, CA: c.SourceTLSCA})
	}
	if c.SourceTokenFile != "" {
		dialer.Token, tokenErr = access.ReadSecret(c.SourceTokenFile)
	}
	if err := cmp.Or(tlsErr, tokenErr); err != nil {
		return nil, fault.New(fault.Invalid, "the source_ settings of %s: %v", c.Name, err)
	}
	return dialer, nil
}
