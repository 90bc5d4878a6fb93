package access

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

const (
	reloadEvery   = 500 * time.Millisecond
	expiryWarning = 14 * 24 * time.Hour
)

// Credentials is what a member proves itself with, and judges callers by. It is safe for concurrent use.
type Credentials struct {
	keys   *Watched[Keys]   // nil without TLS
	tokens *Watched[Tokens] // nil without a tokens file
	// revoked has the catalog's list, and nothing else of the catalog.
	revoked    atomic.Pointer[catalog.Head]
	generation atomic.Pointer[generation]
}

// generation lasts until the next reload or revocation.
type generation struct {
	ctx context.Context
	end context.CancelFunc
}

// LoadCredentials reads a member's TLS files, if it has a certificate, and its tokens file, if it has
// one. The certificate must be good for host.
func LoadCredentials(files Files, host, tokensFile string) (*Credentials, error) {
	c := &Credentials{}
	c.nextGeneration()
	var err error
	if files.Cert != "" {
		c.keys, err = WatchKeys(files, host)
		if err != nil {
			return nil, fault.New(fault.Invalid, "TLS: %v", err)
		}
	}
	if tokensFile != "" {
		c.tokens, err = WatchTokens(tokensFile)
		if err != nil {
			return nil, fault.New(fault.Invalid, "tokens: %v", err)
		}
	}
	return c, nil
}

// Required reports whether callers need a credential.
func (c *Credentials) Required() bool { return c.keys != nil || c.tokens != nil }

// TakesTokens reports whether the member has a tokens file.
func (c *Credentials) TakesTokens() bool { return c.tokens != nil }

// AllSee reports whether every token of a door sees a recording, so that those who show none may hear of it there.
func (c *Credentials) AllSee(door Door, in *catalog.Catalog, id catalog.RecordingID) bool {
	blind := func(t token) bool { return t.door == door && !t.SeesRecording(in, id) }
	return c.tokens == nil || !slices.ContainsFunc(c.tokens.Current(), blind)
}

// ServerTLS is for the member's port. It is nil without TLS.
func (c *Credentials) ServerTLS() *tls.Config {
	if c.keys == nil {
		return nil
	}
	return ServerConfig(c.keys)
}

// PeerTLS is for reaching other members, and refuses one whose certificate is revoked. It is nil without TLS.
func (c *Credentials) PeerTLS() *tls.Config {
	if c.keys == nil {
		return nil
	}
	config := PeerConfig(c.keys)
	verify := config.VerifyConnection
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if err := verify(state); err != nil {
			return err
		}
		return c.checkNotRevoked(state.PeerCertificates[0])
	}
	return config
}

// OwnKey names the member's certificate. It is empty without TLS.
func (c *Credentials) OwnKey() catalog.KeyID {
	if c.keys == nil {
		return ""
	}
	return KeyOf(c.keys.Current().Own.Leaf)
}

// Expires returns when the member's certificate runs out, if it has one.
func (c *Credentials) Expires() (time.Time, bool) {
	if c.keys == nil {
		return time.Time{}, false
	}
	return c.keys.Current().Own.Leaf.NotAfter, true
}

// nextGeneration has every request that is still running judged again.
func (c *Credentials) nextGeneration() {
	ctx, end := context.WithCancel(context.Background())
	last := c.generation.Swap(&generation{ctx: ctx, end: end})
	if last != nil {
		last.end()
	}
}

// Troubles says which files could not be reloaded. Each goes after the member's name in a sentence.
func (c *Credentials) Troubles() (troubles []string) {
	if c.tokens != nil && c.tokens.Problem() != nil {
		troubles = append(troubles,
			fmt.Sprintf("takes only the tokens on good lines of its file: %v", c.tokens.Problem()))
	}
	if c.keys != nil && c.keys.Problem() != nil {
		troubles = append(troubles,
			fmt.Sprintf("cannot reload its certificates, and keeps the old ones: %v", c.keys.Problem()))
	}
	return troubles
}

// FollowFiles takes up changes to the files until ctx ends, and calls changed after each.
func (c *Credentials) FollowFiles(ctx context.Context, log zerolog.Logger, changed func()) {
	daily := log.Sample(&zerolog.BurstSampler{Burst: 1, Period: 24 * time.Hour})
	reload := func(what, ifBad string, refresh func() (bool, error)) {
		differs, err := refresh()
		if err != nil {
			log.Warn().Err(err).Msg(ifBad)
		} else if differs {
			log.Info().Msgf("reloaded the %s", what)
		}
		if differs {
			c.nextGeneration()
			changed()
		}
	}
	for c.Required() && wait.Tick(ctx, reloadEvery) {
		if c.tokens != nil {
			reload("tokens", "only the tokens on good lines work", c.tokens.Refresh)
		}
		if c.keys != nil {
			reload("certificates", "keeping the old certificates", c.keys.Refresh)
		}
		if expires, has := c.Expires(); has && time.Until(expires) < expiryWarning {
			daily.Warn().Time("expires", expires).
				Msg("this member's certificate is running out; renew it with \"clusterctl certs renew\"")
		}
	}
}

// Mismatch reports whether a call failed because one end does not accept the other's credentials.
func Mismatch(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return untrusted || errors.Is(err, fault.Unauthorized) || errors.Is(err, fault.Forbidden)
}
