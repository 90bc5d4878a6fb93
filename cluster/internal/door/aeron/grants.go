package aeron

import (
	"context"
	"net/netip"
	"strings"
	"sync"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
)

// grant is the right that a token gives. Its sessions share it, and so do their replays, which outlive them.
type grant struct {
	caller access.Caller
	// lasts ends when the token is taken out of the file or given a lesser role, or the door closes.
	lasts context.Context
}

// grants has the grant of each good token that has been shown, so the tokens file bounds its size.
type grants struct {
	mu       sync.Mutex
	bySecret map[string]grant
}

// authenticate judges the credentials of a connect.
func (d *Door) authenticate(credentials string, source netip.AddrPort) (grant, error) {
	// A token that was read from its file may have its line end, and one from C its terminator.
	secret := strings.Trim(credentials, " \t\r\n\x00")
	proof := access.Proof{HasToken: true, Secret: secret, Door: access.AeronDoor}
	caller, err := d.config.Credentials.Identify(proof)
	switch {
	case err != nil:
		return grant{}, err
	case d.config.Credentials.Required():
		return d.grantFor(caller, proof)
	case !d.config.Insecure:
		err := d.config.Descriptors.Retry(func() error { return access.CheckOwnSender(source) })
		if err != nil {
			return grant{}, fault.New(fault.Unauthorized, "a member without credentials serves only media drivers of "+
				"its own user and root, but %v; give the member tokens, or start it with --insecure", err)
		}
	}
	return grant{caller: caller, lasts: d.life.Context()}, nil
}

func (d *Door) grantFor(caller access.Caller, proof access.Proof) (grant, error) {
	g := &d.grants
	g.mu.Lock()
	defer g.mu.Unlock()
	for secret, known := range g.bySecret {
		if known.lasts.Err() != nil {
			delete(g.bySecret, secret)
		}
	}
	if known, is := g.bySecret[proof.Secret]; is && known.caller == caller {
		return known, nil
	}

	lasts, end := context.WithCancelCause(d.life.Context())
	if _, err := d.config.Credentials.Authorize(lasts, end, proof, caller.Role); err != nil {
		end(err)
		return grant{}, err
	}
	if g.bySecret == nil {
		g.bySecret = map[string]grant{}
	}
	g.bySecret[proof.Secret] = grant{caller: caller, lasts: lasts}
	return g.bySecret[proof.Secret], nil
}
