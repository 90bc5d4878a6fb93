package mirror

import (
	"context"
	"crypto/sha256"
	"encoding/binary"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// The messages of a released name come with only an id. A copy that took them and still let that name be claimed
// would store a retry a second time. So it takes over the source's releases before it stores such a message.

const (
	// anonymous is the bit that keeps an id from passing for a claim.
	anonymous batch.ProducerID = 1 << 63
	// claimBits covers the id of any claim, which is a catalog entry. A random id is all but never that small.
	claimBits batch.ProducerID = 1<<40 - 1
)

// onceHadName reports whether an id was a claim's, in the source or in a recording that the source is a copy of.
func onceHadName(id batch.ProducerID) bool { return id != 0 && id&^anonymous <= claimBits }

// standInFor returns the id for messages that come under a name which the copy has released.
func standInFor(name string) batch.ProducerID {
	sum := sha256.Sum256([]byte(name))
	return batch.ProducerID(binary.LittleEndian.Uint64(sum[:]))&claimBits | anonymous
}

// releases keeps a copy's released names up with its source's, during one attempt.
type releases struct {
	copier  *copier
	source  *source
	replica *plane.Replica
	taken   int // how many the source had when they were last taken over
}

// refresh takes over whatever the source has released by now.
func (r *releases) refresh(ctx context.Context) error {
	theirs, err := r.source.client.NewestDay(ctx, r.copier.terms.ChainID())
	if err != nil {
		return fromSource(err)
	}
	return r.takeOver(ctx, theirs)
}

// takeOver does nothing in a cluster at format 1, whose catalog has no room for released names.
func (r *releases) takeOver(ctx context.Context, theirs model.Recording) error {
	if theirs.ReleasedNames == r.taken || r.copier.mirror.Store.Applied().Format() < catalog.Format2 {
		return nil
	}
	fingerprints, err := r.source.client.ReleasedFingerprints(ctx, theirs.ChainID())
	if err != nil {
		return fromSource(err)
	}
	if lacking := r.replica.View().Recording.Released.Lacks(fingerprints); lacking != nil {
		if err := r.copier.note(ctx, catalog.ReplicationNote{Released: lacking}); err != nil {
			return err
		}
	}
	r.taken = theirs.ReleasedNames
	return nil
}
