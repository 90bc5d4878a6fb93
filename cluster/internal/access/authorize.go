package access

import (
	"context"
	"crypto/x509"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// Proof is what a request offers to show who is calling.
type Proof struct {
	// Own is the member's name if the request comes from within its own process.
	Own string
	// Socket means that it came through the Unix socket, which only its owner's group can open.
	Socket   bool
	HasToken bool
	Secret   string
	// Door is where the token was shown.
	Door  Door
	Chain []*x509.Certificate
}

// Needs refuses a caller that lacks a role on the whole cluster, as every scoped caller does.
func (c Caller) Needs(role Role) error {
	if err := c.NeedsSomewhere(role); err != nil || !c.Scoped() {
		return err
	}
	return fault.New(fault.Forbidden,
		"this concerns the whole cluster, and %.64q is limited to some channels; use another credential", c.Name)
}

// NeedsSomewhere refuses a caller that has a role on no channel at all.
func (c Caller) NeedsSomewhere(role Role) error {
	switch {
	case c.Role >= role:
		return nil
	case role == Member:
		return fault.New(fault.Forbidden, "only members may use this route, and %.64q has the role %s", c.Name, c.Role)
	}
	return fault.New(fault.Forbidden,
		"this needs the role %s, and %.64q has the role %s; use another credential", role, c.Name, c.Role)
}

// Authorize says whom a proof stands for, and refuses it unless that caller has the role. If the caller
// loses the role or a channel, or its certificate runs out, before ctx ends, it calls cancel with the reason.
func (c *Credentials) Authorize(
	ctx context.Context, cancel context.CancelCauseFunc, proof Proof, needed Role,
) (Caller, error) {
	caller, err := c.authorizeForNow(ctx, cancel, proof, needed)
	if err == nil && !proof.HasToken && len(proof.Chain) > 0 {
		endAtExpiry(ctx, cancel, proof.Chain)
	}
	return caller, err
}

// authorizeForNow judges the proof, and has it judged again after the next reload or revocation.
func (c *Credentials) authorizeForNow(
	ctx context.Context, cancel context.CancelCauseFunc, proof Proof, needed Role,
) (Caller, error) {
	asOf := c.generation.Load() // first, so that a change during the judgement is not missed
	caller, err := c.Identify(proof)
	if err != nil {
		return Caller{}, err
	}
	if err := caller.NeedsSomewhere(needed); err != nil || !c.Required() {
		return caller, err
	}
	stop := context.AfterFunc(asOf.ctx, func() {
		now, err := c.authorizeForNow(ctx, cancel, proof, needed)
		if err == nil && !now.keeps(caller) {
			err = fault.New(fault.Unavailable, "the channels of %.64q have just been changed; try again", now.Name)
		}
		if err != nil {
			cancel(err)
		}
	})
	context.AfterFunc(ctx, func() { stop() })
	return caller, nil
}

// Identify says whom a proof stands for at this moment. A token decides where there is also a certificate.
func (c *Credentials) Identify(proof Proof) (Caller, error) {
	switch {
	case !c.Required():
		return Caller{Name: "anonymous", Role: Member}, nil
	case proof.Own != "":
		return Caller{Name: proof.Own, Role: Member}, nil
	case proof.Socket:
		return Caller{Name: "unix socket", Role: Admin}, nil
	case proof.HasToken:
		return c.identifyToken(proof.Secret, proof.Door)
	case len(proof.Chain) > 0:
		caller, err := c.keys.Current().Identify(proof.Chain)
		if err != nil {
			return Caller{}, fault.From(err, fault.Unauthorized)
		}
		return caller, c.checkNotRevoked(proof.Chain[0])
	}
	return Caller{}, fault.New(fault.Unauthorized,
		"this member needs a credential; give a token (--token-file) or a certificate (--tls-cert and --tls-key)")
}

func (c *Credentials) identifyToken(secret string, shownAt Door) (Caller, error) {
	if c.tokens == nil {
		return Caller{}, fault.New(fault.Unauthorized,
			"this member takes no tokens; use a certificate, or give it the setting tokens")
	}
	caller, door, found := c.tokens.Current().Find(secret)
	switch {
	case shownAt == AeronDoor && secret == "":
		return Caller{}, fault.New(fault.Unauthorized, "this member needs a credential; have a CredentialsSupplier "+
			"give a token from \"clusterctl certs token --aeron\"")
	case !found:
		return Caller{}, fault.New(fault.Unauthorized,
			"the token is not in this member's tokens file; check it, and that every member has the same file")
	case door == shownAt:
		return caller, nil
	case door == AeronDoor:
		return Caller{}, fault.New(fault.Unauthorized,
			"the token is only for Aeron clients; make another with \"clusterctl certs token\"")
	}
	return Caller{}, fault.New(fault.Unauthorized, "the token of %.64q is not for Aeron clients, and has now crossed "+
		"the network in the clear; replace it, and make one with \"clusterctl certs token --aeron\"", caller.Name)
}

// endAtExpiry ends a request that is still running when its certificate runs out.
func endAtExpiry(ctx context.Context, cancel context.CancelCauseFunc, chain []*x509.Certificate) {
	soonest := slices.MinFunc(chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	expires := soonest.NotAfter
	if time.Now().After(expires) {
		expires = chain[0].NotAfter // the chain was good without the one that has expired
	}
	timer := time.AfterFunc(time.Until(expires), func() {
		cancel(fault.New(fault.Unauthorized, "the certificate has expired; renew it with \"clusterctl certs renew\""))
	})
	context.AfterFunc(ctx, func() { timer.Stop() })
}
