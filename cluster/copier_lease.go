package cluster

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
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/model"
)

const (
	// Each renewal is an entry in the source's catalog. It is worth one often only where retention
	// is waiting for it.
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

func (k *copier) newLease() sourceLease {
	return sourceLease{name: fmt.Sprintf("replication/%s/%d", k.self().Cluster, k.id)}
}

// newCopyLease names the lease for a copy that has no id yet. Its copier ends it.
func (m *member) newCopyLease() string { return fmt.Sprintf("replication/%s/new", m.self().Cluster) }

// leaseForNewCopy stops the source's start from moving, and returns it.
func (m *member) leaseForNewCopy(ctx context.Context, s *source, theirs model.Recording) (batch.Position, error) {
	lease := sourceLease{name: m.newCopyLease()}
	if err := lease.renew(ctx, s, theirs, theirs.Start); err != nil {
		return 0, err
	}
	theirs, err := s.Describe(ctx, theirs.ID)
	return theirs.Start, fromSource(err)
}

// takeLease comes before a copier reads anything.
func (k *copier) takeLease(ctx context.Context, s *source, theirs model.Recording, copied batch.Position) error {
	if err := k.lease.renew(ctx, s, theirs, copied); err != nil {
		return err
	}
	if slices.ContainsFunc(theirs.Leases, func(l model.Lease) bool { return strings.HasPrefix(l.Name, k.newCopyLease()+"@") }) {
		return fromSource(s.EndLease(ctx, theirs.ID, k.newCopyLease()))
	}
	return nil
}

func (l *sourceLease) due(theirs model.Recording, copied batch.Position) bool {
	age, every := time.Since(l.renewed), renewOtherwise
	if theirs.Retention != (model.Retention{}) {
		every = renewUnderLimits
	}
	return age > l.lasts/4 || copied != l.position && age > every
}

// renew moves the lease up to what is committed here, if the time has come.
func (l *sourceLease) renew(ctx context.Context, s *source, theirs model.Recording, copied batch.Position) error {
	if !l.due(theirs, copied) {
		return nil
	}
	lasts, err := s.Lease(ctx, theirs.ID, l.name, copied)
	switch {
	case errors.Is(err, fault.Invalid) || errors.Is(err, fault.Conflict):
		l.lasts = renewOtherwise // the source is still at format 1, which has no leases
	case err != nil:
		return fromSource(err)
	default:
		l.lasts = lasts
	}
	l.position, l.renewed = copied, time.Now()
	return nil
}

// endLease is for a copier whose replication is over. If the source does not hear of it, the lease lapses.
func (k *copier) endLease() {
	if r, err := k.store.Applied().Recording(k.id); err == nil && r.Replicating() {
		return // it goes on under new terms, or under the next leader
	}
	k.workers.Go(func() {
		ctx, cancel := context.WithTimeout(k.member.ctx, sourceTimeout)
		defer cancel()
		s, err := k.dialSource(ctx, k.terms.Addresses)
		if err != nil {
			return
		}
		defer s.Close()
		if r, err := k.store.Applied().Recording(k.id); s.cluster == k.terms.Cluster && (err != nil || !r.Replicating()) {
			_ = s.EndLease(ctx, k.terms.Recording, k.lease.name)
		}
	})
}

// newerInSource returns a later recording of the source's channel that has no copy here, or 0.
func (k *copier) newerInSource(ctx context.Context, s *source, theirs model.Recording) (catalog.RecordingID, error) {
	if theirs.State != model.RecordingStopped || !k.terms.ThroughStops {
		return 0, nil
	}
	newest, err := s.Newest(ctx, client.Filter{Channel: theirs.Channel, Stream: &theirs.Stream})
	if err != nil {
		return 0, fromSource(err)
	}
	copied := slices.ContainsFunc(k.store.Applied().Recordings, func(r *catalog.Recording) bool { return r.IsCopyOf(s.cluster, newest.ID) })
	if copied {
		return 0, nil
	}
	return newest.ID, nil
}
