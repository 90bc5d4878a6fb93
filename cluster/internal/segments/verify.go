package segments

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

const (
	// verifyStep is about how many bytes one request checks, so that a client sees progress.
	verifyStep  = 128 << 20
	verifyLimit = 20 * time.Second
)

// Verify has every member check one stretch of a recording, and compares what they have read.
func (f *Files) Verify(ctx context.Context, id catalog.RecordingID, request api.Verify) (api.Verified, error) {
	step, err := f.nextStep(id, request)
	if err != nil {
		return api.Verified{}, err
	}
	if step.From >= step.Until {
		return api.Verified{Next: request.Until}, nil
	}

	out := api.Verified{Next: step.Until}
	seats := f.Raft.Servers()
	found, err := f.Calls.GatherReports(ctx, seats, 0)
	if err != nil {
		return api.Verified{}, err
	}
	var up raftstate.Servers
	for _, seat := range seats {
		if found.Reports.Up(seat.ID) {
			up = append(up, seat)
		} else {
			out.Problems = append(out.Problems, seat.ID.Name()+" is down, and was not checked")
		}
	}

	replies := slices.Collect(f.Calls.Digest.Poll(ctx, up, verifyLimit, step))
	if slices.ContainsFunc(replies, func(r peer.Reply[api.Digest]) bool { return errors.Is(r.Err, fault.Purged) }) {
		return api.Verified{}, fault.New(fault.Unavailable, "segments were purged during the check")
	}
	if len(replies) < len(up) {
		return api.Verified{}, fault.New(fault.Unavailable,
			"not every member finished checking positions %d to %d in time", step.From, step.Until)
	}
	if err := f.Self.CutShort(ctx); err != nil {
		return api.Verified{}, err
	}
	addFindings(&out, step, replies)
	return out, nil
}

// nextStep narrows a request to what is committed, and to about verifyStep bytes.
func (f *Files) nextStep(id catalog.RecordingID, request api.Verify) (api.AskDigest, error) {
	replica, err := f.Plane.Replica(id)
	if err != nil {
		return api.AskDigest{}, err
	}
	view := replica.View()
	step := api.AskDigest{
		AsOf:      api.AsOf{Index: f.Plane.Reconciled().Index},
		Recording: id,
		From:      max(request.From, view.Recording.Start),
		Until:     min(request.Until, view.Commit),
	}
	var bytes int64
	for _, segment := range replica.Log().Segments() {
		if bytes >= verifyStep {
			step.Until = min(step.Until, segment.First)
			break
		}
		if segment.First >= step.From {
			bytes += segment.Size
		}
	}
	return step, nil
}

// addFindings notes each member's repairs and failures, and which members disagree.
func addFindings(out *api.Verified, step api.AskDigest, replies []peer.Reply[api.Digest]) {
	namesBySum := map[string][]string{}
	for _, reply := range replies {
		name := reply.From.ID.Name()
		for _, position := range reply.Out.Repaired {
			out.Repaired = append(out.Repaired, fmt.Sprintf("%s at position %d", name, position))
		}
		if reply.Err != nil {
			out.Problems = append(out.Problems, fmt.Sprintf("%s: %v", name, reply.Err))
			continue
		}
		namesBySum[reply.Out.Sum] = append(namesBySum[reply.Out.Sum], name)
		out.Bytes = reply.Out.Bytes
	}
	if len(namesBySum) <= 1 {
		return
	}
	var groups []string
	for _, names := range namesBySum {
		slices.Sort(names)
		groups = append(groups, strings.Join(names, " and "))
	}
	slices.Sort(groups)
	out.Problems = append(out.Problems, fmt.Sprintf("the members differ between positions %d and %d: %s",
		step.From, step.Until, strings.Join(groups, " against ")))
}

// AnswerDigest reads a stretch with every checksum verified, repairs what it can, and sums up the rest.
func (f *Files) AnswerDigest(ctx context.Context, request api.AskDigest) (out api.Digest, err error) {
	waiting, cancel := context.WithTimeout(ctx, 2*epoch.LeaderWait)
	defer cancel()
	if _, err := f.Plane.Await(waiting, request.Index); err != nil {
		return out, err
	}
	replica, err := f.Plane.Replica(request.Recording)
	if err != nil {
		return out, err
	}
	view, err := replica.Await(waiting, func(v *plane.View) bool { return v.Held >= request.Until })
	if err != nil {
		return out, fault.New(fault.Unavailable,
			"it holds recording %d only up to position %d so far", request.Recording, view.Held)
	}

	sum := sha256.New()
	var batches []batch.Batch
	out.Repaired, err = replica.Check(ctx, request.From, request.Until, func(data []byte) error {
		out.Bytes += int64(len(data))
		batches = batch.Split(batches[:0], data)
		for _, b := range batches {
			_, _ = sum.Write(b[:batch.HeaderSize])
		}
		return nil
	})
	if err == nil && request.From == replica.View().Recording.Start {
		_ = replica.Log().CheckIndexes() // damage that this meets further on is reported when its turn comes
	}
	out.Sum = hex.EncodeToString(sum.Sum(nil))
	return out, err
}
