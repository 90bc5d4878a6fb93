package cluster

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
)

const (
	// verifyStep is about how many bytes one request checks, so that a client sees progress.
	verifyStep  = 128 << 20
	verifyLimit = 20 * time.Second
)

type digestRequest struct {
	asOf
	Recording catalog.RecordingID `json:"recording"`
	From      batch.Position      `json:"from"`
	Until     batch.Position      `json:"until"`
}

type digest struct {
	// Sum is the SHA-256 of the batches' headers, each of which covers its checked body.
	Sum      string           `json:"sum"`
	Bytes    int64            `json:"bytes"`
	Repaired []batch.Position `json:"repaired,omitempty"`
}

func (m *member) digest(ctx context.Context, request digestRequest) (out digest, err error) {
	waiting, cancel := context.WithTimeout(ctx, 2*leaderWait)
	defer cancel()
	if _, err := m.plane.Await(waiting, request.Index); err != nil {
		return out, err
	}
	s, err := m.plane.Replica(request.Recording)
	if err != nil {
		return out, err
	}
	if v, err := s.Await(waiting, func(v *plane.View) bool { return v.Held >= request.Until }); err != nil {
		return out, fault.New(fault.Unavailable, "it holds recording %d only up to position %d so far", request.Recording, v.Held)
	}
	sum := sha256.New()
	var batches []batch.Batch
	out.Repaired, err = s.Check(ctx, request.From, request.Until, func(data []byte) error {
		batches, out.Bytes = batch.Split(batches[:0], data), out.Bytes+int64(len(data))
		for _, b := range batches {
			_, _ = sum.Write(b[:batch.HeaderSize])
		}
		return nil
	})
	if err == nil && request.From == s.View().Recording.Start {
		_ = s.Log().CheckIndexes() // damage that this meets further on is reported when its turn comes
	}
	out.Sum = fmt.Sprintf("%x", sum.Sum(nil))
	return out, err
}

func (e *epoch) verify(r *http.Request, request api.Verify) (api.Verified, error) {
	id, err := recordingID(r)
	if err != nil {
		return api.Verified{}, err
	}
	s, err := e.plane.Replica(id)
	if err != nil {
		return api.Verified{}, err
	}
	v := s.View()
	step := digestRequest{asOf{e.plane.Reconciled().Index}, id, max(request.From, v.Recording.Start), min(request.Until, v.Commit)}
	if step.From >= step.Until {
		return api.Verified{Next: request.Until}, nil
	}
	var bytes int64
	for _, segment := range s.Log().Segments() {
		if bytes >= verifyStep {
			step.Until = min(step.Until, segment.First)
		} else if segment.First >= step.From {
			bytes += segment.Size
		}
	}

	out := api.Verified{Next: step.Until}
	var sums []string
	agreeing := map[string][]string{}
	servers := e.raft.Servers()
	up, err := e.gatherReports(r.Context(), 0)
	if err != nil {
		return api.Verified{}, err
	}
	asked := servers[:0:0]
	for _, server := range servers {
		if up.up(server.ID) {
			asked = append(asked, server)
		} else {
			out.Problems = append(out.Problems, server.ID.Name()+" is down, and was not checked")
		}
	}
	answered := 0
	for a := range poll(r.Context(), e.member, asked, verifyLimit, api.DigestPath, e.digest, step) {
		answered++
		name := a.from.ID.Name()
		for _, position := range a.out.Repaired {
			out.Repaired = append(out.Repaired, fmt.Sprintf("%s at position %d", name, position))
		}
		switch {
		case errors.Is(a.err, fault.Purged):
			return api.Verified{}, fault.New(fault.Unavailable, "segments were purged during the check")
		case a.err != nil:
			out.Problems = append(out.Problems, fmt.Sprintf("%s: %v", name, a.err))
			continue
		case agreeing[a.out.Sum] == nil:
			sums = append(sums, a.out.Sum)
		}
		agreeing[a.out.Sum], out.Bytes = append(agreeing[a.out.Sum], name), a.out.Bytes
	}
	if answered < len(asked) {
		return api.Verified{}, fault.New(fault.Unavailable, "not every member finished checking positions %d to %d in time", step.From, step.Until)
	}
	if err := e.pollCutShort(r.Context()); err != nil {
		return api.Verified{}, err
	}
	if len(sums) > 1 {
		var groups []string
		for _, sum := range sums {
			groups = append(groups, strings.Join(slices.Sorted(slices.Values(agreeing[sum])), " and "))
		}
		out.Problems = append(out.Problems, fmt.Sprintf("the members differ between positions %d and %d: %s", step.From, step.Until, strings.Join(groups, " against ")))
	}
	return out, nil
}
