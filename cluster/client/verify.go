package client

import (
	"context"
	"slices"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// Verify has every member check every checksum of a recording, and compares them. If progress is
// not nil, it is called with the position reached.
func (c *Client) Verify(ctx context.Context, id RecordingID, progress func(Position)) (Verification, error) {
	recording, err := c.Describe(ctx, id)
	result := Verification{
		Recording: id,
		Start:     recording.Start,
		End:       recording.End,
		Repaired:  []string{},
		Problems:  []string{},
	}
	for from := recording.Start; err == nil && from < recording.End; {
		var step api.Verified
		step, err = post[api.Verified](ctx, c, api.For(api.VerifyPath, id),
			api.Verify{From: from, Until: recording.End})
		if err != nil {
			break
		}
		from = step.Next
		result.Bytes += step.Bytes
		result.Repaired = append(result.Repaired, step.Repaired...)
		for _, problem := range step.Problems {
			if !slices.Contains(result.Problems, problem) {
				result.Problems = append(result.Problems, problem)
			}
		}
		if progress != nil {
			progress(from)
		}
	}
	return result, err
}
