package cluster

import (
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// revokedError refuses a certificate that the catalog lists.
type revokedError struct{ catalog.Revocation }

func (e revokedError) Error() string {
	if e.Removed {
		return fmt.Sprintf("the certificate of %.64q was revoked when that member was removed; make a new one with \"clusterctl certs member\"", e.Name)
	}
	return fmt.Sprintf("the certificate of %.64q has been revoked; use another credential", e.Name)
}

func (e revokedError) Unwrap() error { return fault.New(fault.Unauthorized, "%s", e.Error()) }

func (c *credentials) checkNotRevoked(certificate *x509.Certificate) error {
	if head := c.revoked.Load(); head != nil && len(head.Revoked) > 0 {
		if revocation, revoked := head.Revocation(access.KeyOf(certificate)); revoked {
			return revokedError{revocation}
		}
	}
	return nil
}

// followCatalog ends the open streams of any certificate that has been revoked since the last call.
func (c *credentials) followCatalog(now *catalog.Catalog) {
	if before := c.revoked.Load(); before == nil || !slices.Equal(before.Revoked, now.Revoked) {
		c.revoked.Store(&catalog.Head{Revoked: now.Revoked})
		c.nextGeneration()
	}
}

// ownKey is empty without TLS.
func (c *credentials) ownKey() catalog.KeyID {
	if c.keys == nil {
		return ""
	}
	return access.KeyOf(c.keys.Current().Own.Leaf)
}

// revoke answers once every member that is up refuses the certificate. One that is down learns of it
// with the catalog, and serves nothing current before that.
func (e *epoch) revoke(r *http.Request, request api.Revoke) (api.None, error) {
	ctx := r.Context()
	certificate, err := access.ParseLeaf("the request", request.Certificate)
	if err != nil {
		return api.None{}, fault.From(err, fault.Invalid)
	}
	mutation := mutationFor(ctx, request.Once)
	mutation.Revoke = &catalog.Revocation{Key: access.KeyOf(certificate), Name: fmt.Sprintf("%.64s", certificate.Subject.CommonName)}
	outcome, err := e.propose(ctx, mutation)
	if err != nil {
		return api.None{}, err
	}
	// Not ctx, which ends at once if the caller has revoked its own certificate.
	_, _ = e.gatherReports(e.ctx, outcome.Index)
	return api.None{}, nil
}
