package workload

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
)

// StandbyDelays are how long a round's standby may wait before it follows a purge or a truncation.
var StandbyDelays = []time.Duration{100 * time.Millisecond, 700 * time.Millisecond, time.Hour}

// Promote asks a standby for a planned switch. For the history that lasts until NoteHealthy, since it may go on after
// an error.
func (j *Journal) Promote(ctx context.Context, standby *client.Client) error {
	j.With(func(h *check.History) {
		h.Switches = append(h.Switches, check.Interval{Call: j.Now(), Return: check.Never})
	})
	_, err := standby.Promote(ctx)
	if err == nil {
		j.With(func(*check.History) { j.nextEra() })
	}
	return err
}

// nextEra needs the lock.
func (j *Journal) nextEra() {
	j.endEra()
	j.era, j.endEra = context.WithCancel(context.Background())
}

// NoteHealthy enters that every site was found healthy since a time, with no switch under way.
func (j *Journal) NoteHealthy(since time.Duration) {
	j.With(func(h *check.History) {
		h.Healthy = append(h.Healthy, j.Since(since))
		for i, last := range h.Switches {
			if last.Return == check.Never && last.Call < since {
				h.Switches[i].Return = j.Now()
				j.nextEra()
			}
		}
	})
}

// untilSwitched returns a context that also ends when a switch is over.
func (j *Journal) untilSwitched(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	j.mu.Lock()
	defer j.mu.Unlock()
	stop := context.AfterFunc(j.era, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// Paired returns nil once one of two sites is the primary and the other its live standby, and says which is which. It
// has a standby that is held up for long follow its source now, as an operator would.
func Paired(ctx context.Context, a, b *client.Client) (swapped bool, err error) {
	primary, err := a.Site(ctx)
	if err != nil {
		return false, err
	}
	standby, err := b.Site(ctx)
	if err != nil {
		return false, err
	}
	if swapped = standby.Role == client.SitePrimary; swapped {
		primary, standby, b = standby, primary, a
	}
	if primary.Role == client.SiteStandby && standby.Role == client.SiteFenced {
		primary, standby, b = standby, primary, a // in the midst of a switch, which may be what waits
	}
	awaitsOperator := slices.ContainsFunc(standby.Delayed, func(c client.DelayedChange) bool { return c.Due.IsZero() })
	if standby.State == client.StandbyHeldUp && (awaitsOperator || standby.DelaySeconds > time.Minute.Seconds()) {
		if _, err := b.CatchUpStandby(ctx); err != nil {
			return false, err
		}
	}
	settled := !primary.Switching && !standby.Switching && primary.Generation == standby.Generation
	if primary.Role != client.SitePrimary || standby.Role != client.SiteStandby || !settled {
		return false, fmt.Errorf("the sites are %s and %s", asText(primary), asText(standby))
	}
	if standby.State != client.StandbyLive {
		err = fmt.Errorf("the standby is %s", asText(standby))
	}
	return swapped, err
}

func asText[T any](answer T) string {
	text, _ := json.Marshal(answer) // each is an answer of the API
	return string(text)
}

// Sites is a primary on which nothing changes, and its standby. Each client lists one site, and may do anything.
type Sites struct {
	Primary, Standby *client.Client
	// Members names those of the standby.
	Members []string
	Checks
}

// Compare demands that the standby comes to describe everything as the primary does, and that each of its members then
// has the same messages, with the same spans, times and producers.
func (s Sites) Compare(ctx context.Context) {
	var all []client.Recording
	s.Eventually("the standby to equal its source", func() (err error) {
		if _, err := s.Standby.CatchUpStandby(ctx); err != nil {
			return err
		}
		if all, err = sameIn(s, "recording", func(c *client.Client) ([]client.Recording, error) {
			return sharedRecordings(c.List(ctx, client.Filter{}))
		}); err != nil {
			return err
		}
		_, err = sameIn(s, "consumer", func(c *client.Client) ([]client.ConsumerStatus, error) {
			return sharedConsumers(c.Consumers(ctx, ""))
		})
		return err
	})
	s.repair(ctx, s.Standby, all)
	for _, r := range all {
		original, err := messagesOf(ctx, s.Primary, r.ID, "")
		s.Must(err)
		for _, member := range s.Members {
			copied, err := messagesOf(ctx, s.Standby, r.ID, member)
			s.Must(err)
			s.Must(firstDifference(fmt.Sprintf("on %s, in recording %d, message", member, r.ID), original, copied))
		}
	}
}

func sameIn[T any](s Sites, what string, list func(*client.Client) ([]T, error)) ([]T, error) {
	original, err := list(s.Primary)
	if err != nil {
		return nil, err
	}
	copied, err := list(s.Standby)
	if err != nil {
		return nil, err
	}
	return original, firstDifference(what, original, copied)
}

func firstDifference[T any](what string, original, copied []T) error {
	at := func(all []T, i int) []T { return all[min(i, len(all)):min(i+1, len(all))] } // empty past the end
	for i := range max(len(original), len(copied)) {
		there, here := at(original, i), at(copied, i)
		if !reflect.DeepEqual(there, here) {
			return fmt.Errorf("%s number %d differs: the source has %.1500s, and the standby %.1500s",
				what, i, asText(there), asText(here))
		}
	}
	return nil
}

// sharedRecordings leaves out what is each site's own.
func sharedRecordings(all []client.Recording, err error) ([]client.Recording, error) {
	for i := range all {
		r := &all[i]
		r.Bytes, r.ColdBytes, r.LocalFrom, r.Leases = 0, 0, 0, nil
		r.PossibleLosses = withoutStandbysNotes(r.PossibleLosses)
	}
	return all, err
}

// withoutStandbysNotes lists a loss by a lying disk once. A standby that had copied those messages notes it too.
func withoutStandbysNotes(losses []client.PossibleLoss) []client.PossibleLoss {
	found := map[client.Position]bool{}
	for _, loss := range losses {
		if loss.SetAsideOn != "" {
			found[loss.Position] = true
		}
	}
	return slices.DeleteFunc(losses, func(loss client.PossibleLoss) bool {
		return loss.SetAsideOn == "" && found[loss.Position]
	})
}

// sharedConsumers leaves out what only a leader's memory knows, and what takes a read to find out.
func sharedConsumers(all []client.ConsumerStatus, err error) ([]client.ConsumerStatus, error) {
	for i := range all {
		c := &all[i]
		c.Address, c.AgeSeconds, c.OldestUnread = "", 0, time.Time{}
		if c.State == client.ConsumerRunning {
			c.State = client.ConsumerIdle
		}
	}
	return all, err
}

// stored is a message, and the cursor after it.
type stored struct {
	client.Message
	After client.Cursor
}

func messagesOf(ctx context.Context, c *client.Client, id client.RecordingID, member string) (all []stored, err error) {
	reader, err := c.Replay(ctx, id, client.ReplayOptions{Member: member})
	if err != nil {
		return nil, fmt.Errorf("replay recording %d on %q: %w", id, member, err)
	}
	defer reader.Close()
	for {
		message, err := reader.Next(ctx)
		if errors.Is(err, io.EOF) {
			return all, nil
		}
		if err != nil {
			return nil, fmt.Errorf("replay recording %d on %q: %w", id, member, err)
		}
		message.Data = bytes.Clone(message.Data)
		all = append(all, stored{message, reader.Cursor()})
	}
}
