package cluster

import (
	"cmp"
	"math"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// maxChain bounds the ranges of one replay, which all go into its first frame.
const maxChain = 4096

// stretch is a range of one recording that a replay is to read.
type stretch struct {
	subject
	want   api.ReplayRange
	oldest batch.Time // the time of its first message, once dated
}

// stored is where the messages end that the stretch has so far.
func (s stretch) stored() batch.Position { return max(s.want.From.Position, min(s.want.Until, s.end)) }

// dated puts a stretch that only waits for new messages after all others.
func (s stretch) dated() (stretch, error) {
	if s.want.From.Position == s.stored() {
		s.oldest = math.MaxInt64
		return s, nil
	}
	var err error
	if s.oldest, err = s.log.TimeAt(s.want.From.Position); err != nil {
		return s, fault.New(fault.Unavailable, "%v", err)
	}
	return s, nil
}

func byOldest(a, b stretch) int { return cmp.Compare(a.oldest, b.oldest) }

// inTimeOrder orders a channel's stretches by their messages' times. Their ids will not do, since an
// older recording may have been extended after a newer one. It is then read in two parts.
func inTimeOrder(stretches []stretch) (ranges []api.ReplayRange, err error) {
	if len(stretches) == 1 {
		return []api.ReplayRange{stretches[0].want}, nil
	}
	for i := range stretches {
		if stretches[i], err = stretches[i].dated(); err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(stretches, byOldest)
	for len(stretches) > 1 && len(ranges) <= maxChain {
		head, rest, err := stretches[0].splitAfter(stretches[1].oldest)
		if err != nil {
			return nil, err
		}
		ranges, stretches = append(ranges, head), stretches[1:]
		if rest.want.From.Position < rest.want.Until {
			at, _ := slices.BinarySearchFunc(stretches, rest, byOldest)
			stretches = slices.Insert(stretches, at, rest)
		}
	}
	return append(ranges, stretches[0].want), nil
}

// splitAfter returns the messages stamped up to a time, which is not before the first one's, and the rest.
func (s stretch) splitAfter(t batch.Time) (head api.ReplayRange, rest stretch, err error) {
	at := s.stored()
	if t < math.MaxInt64 {
		found, err := s.locate(t + 1)
		if err != nil {
			return head, rest, err
		}
		at = min(at, max(found.Position, s.want.From.Position+1))
	}
	head, rest = s.want, s
	head.Until, head.Mode, head.Pending = at, api.Mode{}, api.Pending{}
	rest.want.From = s.recording.CursorAt(at)
	rest, err = rest.dated()
	return head, rest, err
}

// firstMessages ends a replay after a number of messages.
func firstMessages(ranges []api.ReplayRange, count uint64) []api.ReplayRange {
	for i := range ranges {
		want := &ranges[i]
		has := uint64(want.Until - want.From.Position)
		switch {
		case want.Pending.Since != nil && count > 0:
			want.Pending.Length = &count
			return ranges
		case count <= has:
			want.Until = want.From.Position + batch.Position(count)
			return ranges[:i+1]
		}
		count -= has
	}
	return ranges
}

func checkChain(query api.ReplayQuery, ranges int) error {
	switch {
	case ranges > 1 && !query.Chain:
		return fault.New(fault.Conflict, "the time range covers several recordings of channel %q, and this reader takes only one; "+
			"name them by id, one at a time", query.Channel)
	case ranges > maxChain:
		return fault.New(fault.TooLarge, "the time range covers over %d recordings, which is the limit; ask for it in parts", maxChain)
	}
	return nil
}
