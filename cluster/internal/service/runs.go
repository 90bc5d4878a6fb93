package service

import (
	"context"
	"slices"
	"sort"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
)

// runs is a list of positions, in order.
type runs []api.Run

// with adds runs at the end, and joins those that follow each other.
func (all runs) with(more ...api.Run) runs {
	for _, run := range more {
		last := len(all) - 1
		if last >= 0 && all[last].First+batch.Position(all[last].Count) == run.First {
			all[last].Count += run.Count
		} else {
			all = append(all, run)
		}
	}
	return all
}

func (all runs) count() (total uint64) {
	for _, run := range all {
		total += run.Count
	}
	return total
}

// withoutLast drops so many positions from the end, in place.
func (all runs) withoutLast(count uint64) runs {
	for len(all) > 0 && count > 0 {
		last := &all[len(all)-1]
		dropped := min(count, last.Count)
		last.Count -= dropped
		count -= dropped
		if last.Count == 0 {
			all = all[:len(all)-1]
		}
	}
	return all
}

// AnswerStored returns where a producer's numbers lie, from Until back as far as the log remembers.
func (s *Service) AnswerStored(ctx context.Context, e *epoch.Epoch, query api.FindStored) ([]api.Run, error) {
	newest, err := e.NewestDay(ctx, query.Recording, 0)
	if err != nil {
		return nil, err
	}
	replica, err := e.Replica(ctx, newest.ID)
	if err != nil {
		return nil, err
	}
	defer replica.Release()
	producer := replica.View().Recording.Claims[query.Producer].Producer
	// find says where the last so many numbers below until lie, if their positions follow each other too.
	find := func(until batch.Sequence, count int) (batch.Position, bool) {
		header := batch.Header{Producer: producer, Sequence: until - batch.Sequence(count), Count: count}
		first, stored, _ := replica.Log().FindResent(header, 0)
		return first, stored
	}

	var found []api.Run
	for until := query.Until; until > query.From; {
		longest := sort.Search(int(until-query.From), func(count int) bool {
			_, stored := find(until, count+1)
			return !stored
		})
		first, stored := find(until, longest)
		if longest == 0 || !stored {
			break
		}
		found = append(found, api.Run{First: first, Count: uint64(longest)})
		until -= batch.Sequence(longest)
	}
	slices.Reverse(found)
	return found, nil
}
