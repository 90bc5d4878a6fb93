package seek

import (
	"cmp"
	"math"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// planReplay works out what a query asks for, and looks at each day that it needs through open.
func planReplay(c *catalog.Catalog, query api.ReplayQuery, open opener) (api.ReplayPlan, error) {
	named, err := rules.RecordingOf(c, query)
	if err != nil {
		return api.ReplayPlan{}, err
	}
	chains, err := rules.Chains(c, query, named)
	if err != nil {
		return api.ReplayPlan{}, err
	}

	var stretches []stretch
	var ofNamed stretch
	for _, r := range chains {
		s, err := open.days(rules.DaysOf(c, query, r))
		if err != nil {
			return api.ReplayPlan{}, err
		}
		isNamed := r.ID == named.ID // a stopped recording has a new pointer at each lookup
		want, err := s.partOf(query, isNamed)
		empty := want.Until == want.From.Position && !want.Follow
		if empty {
			s.release() // at once, since a channel may have any number of recordings outside the range
		} else {
			defer s.release()
		}
		if err != nil {
			return api.ReplayPlan{}, err
		}
		if isNamed {
			ofNamed = stretch{of: s, want: want}
		}
		if empty {
			continue
		}
		if r.Stream != named.Stream {
			return api.ReplayPlan{}, fault.New(fault.Invalid, "the time range reaches messages on stream %d of "+
				"channel %q, whose name means stream %d; name one with --stream", r.Stream, r.Channel, named.Stream)
		}
		stretches = append(stretches, stretch{of: s, want: want})
	}
	if len(stretches) == 0 {
		stretches = []stretch{ofNamed} // an empty replay is still of some recording
	}

	ranges, err := inTimeOrder(stretches)
	if err != nil {
		return api.ReplayPlan{}, err
	}
	plan, err := rules.Plan(query, ranges)
	if oneChainByName := query.Channel != "" && len(chains) == 1; oneChainByName {
		if earlier := c.DaysLeftBehind(named); earlier != nil {
			plan.LeftBehind = earlier.ID
		}
	}
	return plan, err
}

// stretch is a range of one chain that a replay is to read.
type stretch struct {
	of     subject
	want   api.ReplayRange
	oldest batch.Time // the time of its first message, once dated
}

// afterAll dates a stretch that only waits for new messages.
const afterAll batch.Time = math.MaxInt64

// stored is where the messages end that the stretch has so far.
func (s stretch) stored() batch.Position {
	return max(s.want.From.Position, min(s.want.Until, s.of.end))
}

func (s stretch) dated() (stretch, error) {
	if s.want.From.Position == s.stored() {
		s.oldest = afterAll
		return s, nil
	}
	oldest, err := s.of.timeAt(s.want.From.Position)
	if err != nil {
		return s, store.ErrSearch(err)
	}
	s.oldest = oldest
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
		stretches[i], err = stretches[i].dated()
		if err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(stretches, byOldest)
	for len(stretches) > 1 && len(ranges) <= rules.MaxChain {
		head, rest, err := stretches[0].splitAfter(stretches[1].oldest)
		if err != nil {
			return nil, err
		}
		ranges = append(ranges, head)
		stretches = stretches[1:]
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
	if t != afterAll {
		found, err := s.of.find(t + 1)
		if err != nil {
			return head, rest, err
		}
		at = min(at, max(found.Position, s.want.From.Position+1))
	}
	head = s.want
	head.Until = at
	head.Mode = api.Mode{}
	head.Pending = api.Pending{}

	rest = s
	rest.want = s.of.days.Begin(rest.want, at)
	rest, err = rest.dated()
	return head, rest, err
}
