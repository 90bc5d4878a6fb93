package client

import (
	"context"
	"errors"
	"slices"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// Verify has every member check every checksum of a recording, and compares them. If progress is
// not nil, it is called with the position reached.
func (c *Client) Verify(ctx context.Context, id RecordingID, progress func(Position)) (Verification, error) {
	ctx = atOneSite(ctx, standIn)
	recording, err := c.Describe(ctx, id)
	recording.ID = id
	v := newVerifying(recording)
	for err == nil && !v.done() {
		var step api.Verified
		step, err = post[api.Verified](ctx, c, api.For(api.VerifyPath, id), api.Verify{From: v.next, Until: v.End})
		if err != nil {
			break
		}
		v.add(step)
		if progress != nil {
			progress(v.next)
		}
	}
	return v.Verification, err
}

// VerifyAll is Verify for recordings as List has described them. It checks many small ones with each request,
// and leaves out those that it finds purged. If progress is not nil, it is called with the number of
// messages that are checked so far.
func (c *Client) VerifyAll(
	ctx context.Context, recordings []Recording, progress func(messages uint64),
) ([]Verification, error) {
	ctx = atOneSite(ctx, standIn)
	results := make([]Verification, 0, len(recordings))
	var checked uint64
	for page := range slices.Chunk(recordings, api.MaxStretches) {
		all := make([]*verifying, len(page))
		for i, recording := range page {
			all[i] = newVerifying(recording)
		}
		open := slices.DeleteFunc(slices.Clone(all), (*verifying).done)
		for len(open) > 0 {
			messages, err := c.verifyStep(ctx, open)
			if err != nil {
				return results, err
			}
			open = slices.DeleteFunc(open, (*verifying).done)
			checked += messages
			if progress != nil {
				progress(checked)
			}
		}
		for _, v := range all {
			if !v.purged {
				results = append(results, v.Verification)
			}
		}
	}
	return results, nil
}

// verifyStep makes one request, and returns how many messages that has checked.
func (c *Client) verifyStep(ctx context.Context, open []*verifying) (messages uint64, err error) {
	var request api.VerifyMany
	for _, v := range open {
		request.Stretches = append(request.Stretches, api.Stretch{Recording: v.Recording, From: v.next, Until: v.End})
	}
	steps, err := post[[]api.Verified](ctx, c, api.VerifyManyPath, request)
	if errors.Is(err, ErrInvalid) {
		steps, err = c.verifyFirst(ctx, request.Stretches[0]) // during an upgrade, the leader may lack the route
	}
	if err != nil {
		return 0, err
	}
	if len(steps) == 0 || len(steps) > len(open) {
		return 0, fault.New(fault.Invalid, "the leader has answered for %d of %d recordings", len(steps), len(open))
	}
	for i, step := range steps {
		messages += uint64(step.Next - open[i].next)
		open[i].add(step)
	}
	return messages, nil
}

// verifyFirst answers for one stretch as api.VerifyManyPath would.
func (c *Client) verifyFirst(ctx context.Context, first api.Stretch) ([]api.Verified, error) {
	request := api.Verify{From: first.From, Until: first.Until}
	step, err := post[api.Verified](ctx, c, api.For(api.VerifyPath, first.Recording), request)
	if errors.Is(err, ErrNotFound) {
		return []api.Verified{{Next: first.Until, Purged: true}}, nil
	}
	return []api.Verified{step}, err
}

// verifying is a verification that has got as far as next.
type verifying struct {
	Verification
	next   Position
	purged bool
}

func newVerifying(r Recording) *verifying {
	return &verifying{
		Verification: Verification{
			Recording: r.ID,
			Start:     r.Start,
			End:       r.End,
			Repaired:  []string{},
			Problems:  []string{},
		},
		next: r.Start,
	}
}

func (v *verifying) done() bool { return v.next >= v.End }

func (v *verifying) add(step api.Verified) {
	v.next = step.Next
	v.purged = step.Purged
	v.Bytes += step.Bytes
	v.Repaired = append(v.Repaired, step.Repaired...)
	for _, problem := range step.Problems {
		if !slices.Contains(v.Problems, problem) {
			v.Problems = append(v.Problems, problem)
		}
	}
}
