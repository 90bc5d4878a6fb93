package segments

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
)

const (
	// digestPatience is how long a member waits, in one call, for what it does not hold yet.
	digestPatience = 2 * epoch.LeaderWait
	// digestTurn is for how long it begins further stretches.
	digestTurn = verifyLimit / 4
)

// AnswerDigest reads a stretch with every checksum verified, repairs what it can, and sums up the rest.
func (f *Files) AnswerDigest(ctx context.Context, request api.AskDigest) (api.Digest, error) {
	waiting, cancel := context.WithTimeout(ctx, digestPatience)
	defer cancel()
	if _, err := f.Plane.Await(waiting, request.Index); err != nil {
		return api.Digest{}, err
	}
	return f.digest(ctx, waiting, request.Stretch)
}

// AnswerDigests is AnswerDigest for as many of the stretches as one turn allows, and at least the first.
func (f *Files) AnswerDigests(ctx context.Context, request api.AskDigests) (out []api.Digested, err error) {
	waiting, cancel := context.WithTimeout(ctx, digestPatience)
	defer cancel()
	if _, err := f.Plane.Await(waiting, request.Index); err != nil {
		return nil, err
	}
	began := time.Now()
	for _, stretch := range request.Stretches {
		out = append(out, digested(f.digest(ctx, waiting, stretch)))
		if time.Since(began) > digestTurn || ctx.Err() != nil {
			break
		}
	}
	return out, nil
}

func digested(digest api.Digest, err error) api.Digested {
	out := api.Digested{Digest: digest}
	if err != nil {
		out.Problem = fault.From(err, fault.Unavailable)
	}
	return out
}

// digest waits under waiting for this member to hold the stretch, and reads it under ctx.
func (f *Files) digest(ctx, waiting context.Context, stretch api.Stretch) (out api.Digest, err error) {
	replica, err := f.Plane.Replica(stretch.Recording)
	if err != nil {
		return out, err
	}
	defer replica.Release()
	view, err := replica.Await(waiting, func(v *plane.View) bool { return v.Held >= stretch.Until })
	if err != nil {
		return out, fault.New(fault.Unavailable,
			"it holds recording %d only up to position %d so far", stretch.Recording, view.Held)
	}

	sum := sha256.New()
	var batches []batch.Batch
	out.Repaired, err = replica.Check(ctx, stretch.From, stretch.Until, func(data []byte) error {
		out.Bytes += int64(len(data))
		batches = batch.Split(batches[:0], data)
		for _, b := range batches {
			_, _ = sum.Write(b[:batch.HeaderSize])
		}
		return nil
	})
	if err == nil && stretch.From == replica.View().Recording.LocalStart() {
		_ = replica.Log().CheckIndexes() // damage that this meets further on is reported when its turn comes
	}
	out.Sum = hex.EncodeToString(sum.Sum(nil))
	return out, err
}
