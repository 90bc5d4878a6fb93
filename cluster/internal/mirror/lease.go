package mirror

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// Each renewal is an entry in the source's catalog. It is worth one often only where retention is
// waiting for it.
const (
	renewUnderLimits = 2 * time.Second
	renewOtherwise   = time.Minute
)

// sourceLease keeps the source's retention from deleting what a copier has yet to copy.
type sourceLease struct {
	name string
	// What the source was last told, and when.
	position batch.Position
	renewed  time.Time
	// lasts is how long the source keeps a lease that is not renewed.
	lasts time.Duration
}

func (m *Mirror) leaseName(into catalog.RecordingID) string {
	return fmt.Sprintf("replication/%s/%d", m.Self.Cluster(), into)
}

// newCopyLeaseName is for a copy that has no id yet. Its copier ends that lease once it has its own.
func (m *Mirror) newCopyLeaseName() string {
	return fmt.Sprintf("replication/%s/new", m.Self.Cluster())
}

// leaseForNewCopy stops the source's start from moving.
func (m *Mirror) leaseForNewCopy(ctx context.Context, s *source, theirs model.Recording) error {
	lease := sourceLease{name: m.newCopyLeaseName()}
	return lease.renew(ctx, s, theirs, theirs.Start)
}

// takeLease comes before a copier reads anything.
func (k *copier) takeLease(ctx context.Context, s *source, theirs model.Recording, copied batch.Position) error {
	if err := k.lease.renew(ctx, s, theirs, copied); err != nil {
		return err
	}
	first := k.mirror.newCopyLeaseName()
	// The source adds the caller's name to a lease's.
	isFirst := func(lease model.Lease) bool { return strings.HasPrefix(lease.Name, first+"@") }
	if !slices.ContainsFunc(theirs.Leases, isFirst) {
		return nil
	}
	return fromSource(s.client.EndLease(ctx, theirs.ChainID(), first))
}

func (l *sourceLease) due(limits catalog.Retention, copied batch.Position) bool {
	every := renewOtherwise
	if limits != (catalog.Retention{}) {
		every = renewUnderLimits
	}
	age := time.Since(l.renewed)
	runningOut := age > l.lasts/4
	holdsTooMuch := copied != l.position && age > every
	return runningOut || holdsTooMuch
}

// renew moves the lease up to what is committed here, if the time has come.
func (l *sourceLease) renew(ctx context.Context, s *source, theirs model.Recording, copied batch.Position) error {
	if !l.due(theirs.Retention, copied) {
		return nil
	}
	lasts, err := s.client.Lease(ctx, theirs.ChainID(), l.name, copied)
	switch {
	case errors.Is(err, fault.Invalid) || errors.Is(err, fault.Conflict) || errors.Is(err, fault.Standby):
		l.lasts = renewOtherwise // the source gives no leases: it is still at format 1, or it is a standby
	case err != nil:
		return fromSource(err)
	default:
		l.lasts = lasts
	}
	l.position = copied
	l.renewed = time.Now()
	return nil
}

// endLease is for a copier that has stopped. If the source does not hear of it, the lease lapses.
func (k *copier) endLease() {
	if k.replicationGoesOn() {
		return
	}
	life := k.mirror.Self.Life
	life.Go(func() {
		ctx, cancel := context.WithTimeout(life.Context(), sourceTimeout)
		defer cancel()
		s, err := k.dial(ctx)
		if err != nil {
			return
		}
		defer s.close()
		if !k.replicationGoesOn() {
			_ = s.client.EndLease(ctx, k.terms.ChainID(), k.lease.name)
		}
	})
}

// replicationGoesOn reports whether another copier needs the lease, under new terms or the next leader.
func (k *copier) replicationGoesOn() bool {
	c := k.mirror.Store.Applied()
	r, err := c.Recording(k.id)
	if err != nil || r.Replication != nil && r.Replication.State == catalog.ReplicationRolled {
		r, err = c.CarriedOn(k.id, k.tag)
	}
	return err == nil && r.Replicating()
}
