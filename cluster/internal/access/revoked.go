package access

import (
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// RevokedError refuses a certificate that the catalog lists.
type RevokedError struct{ Revocation catalog.Revocation }

func (e RevokedError) Error() string {
	if e.Revocation.Removed {
		return fmt.Sprintf("the certificate of %.64q was revoked when that member was removed; "+
			"make a new one with \"clusterctl certs member\"", e.Revocation.Name)
	}
	return fmt.Sprintf("the certificate of %.64q has been revoked; use another credential", e.Revocation.Name)
}

func (e RevokedError) Unwrap() error { return fault.New(fault.Unauthorized, "%s", e.Error()) }

func (c *Credentials) checkNotRevoked(certificate *x509.Certificate) error {
	head := c.revoked.Load()
	if head == nil || len(head.Revoked) == 0 {
		return nil
	}
	if revocation, revoked := head.Revocation(KeyOf(certificate)); revoked {
		return RevokedError{revocation}
	}
	return nil
}

// FollowCatalog takes up a catalog's revocations, and ends the open requests of the certificates that
// they name. Only one goroutine at a time may call it.
func (c *Credentials) FollowCatalog(now *catalog.Catalog) {
	before := c.revoked.Load()
	if before != nil && slices.Equal(before.Revoked, now.Revoked) {
		return
	}
	c.revoked.Store(&catalog.Head{Revoked: now.Revoked})
	c.nextGeneration()
}
