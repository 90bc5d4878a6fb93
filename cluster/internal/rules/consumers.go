package rules

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// CommitPause is how long the leader waits, after proposing so many consumers' commits, before it proposes more.
// A lone consumer that commits each message is hardly slowed, and a crowd shares five entries a second.
func CommitPause(commits int) time.Duration {
	const each, longest = 10 * time.Millisecond, 200 * time.Millisecond
	return min(time.Duration(commits)*each, longest)
}

// ConsumerOf returns the consumer that a request names. By its channel's name it is found even once all of
// that channel's recordings are purged.
func ConsumerOf(c *catalog.Catalog, on api.OnConsumer) (*catalog.Consumer, error) {
	r, err := RecordingOf(c, on.Query())
	if err == nil {
		if k := c.Consumers.On(r.Channel, r.Stream, on.Name); k != nil {
			return k, nil
		}
		return nil, fault.New(fault.NotFound,
			"channel %q has no consumer %q on stream %d; list the consumers to see what there is",
			r.Channel, on.Name, r.Stream)
	}
	if errors.Is(err, fault.NotFound) {
		for k := range c.Consumers.Named(on.Channel, on.Name) {
			if on.Stream == nil || *on.Stream == k.Stream {
				return k, nil
			}
		}
	}
	return nil, err
}

// Backlog is what a consumer has yet to read, as retention sees it.
type Backlog struct {
	// Bytes is estimated from the average size of a message.
	Bytes int64
	// Age is that of the oldest message, or 0 if it is not known.
	Age time.Duration
}

// NearlyOvertaken says which limit a backlog has used three quarters of, or is empty if none.
func NearlyOvertaken(b Backlog, limits catalog.Retention, segmentSize int64) string {
	// Whole segments go, so what retention keeps can be a segment less than its limit.
	kept := max(limits.MaxBytes-segmentSize, limits.MaxBytes/2)
	switch {
	case limits.MaxBytes > 0 && b.Bytes > kept/4*3:
		return "size"
	case limits.MaxAge > 0 && b.Age > limits.MaxAge/4*3:
		return "age"
	}
	return ""
}

// DescribeConsumer says all that the catalog alone knows. The state is idle unless something is wrong.
func DescribeConsumer(c *catalog.Catalog, k *catalog.Consumer) model.Consumer {
	out := model.Consumer{
		Name: k.Name, Channel: k.Channel, Stream: k.Stream, State: model.ConsumerIdle, Recording: k.Chain,
		Position: k.Cursor.Position, Span: k.Cursor.Span, Committed: k.Saved.Std().UTC(), Holding: k.Holding,
	}
	if newest := c.NewestOfChain(k.Chain); newest != nil {
		out.Recording = c.DayAt(newest, k.Cursor.Position).ID
	}
	if err := c.CheckConsumerGoesOn(k); err != nil {
		out.State, out.Problem = model.ConsumerCut, err.Error()
		if errors.Is(err, fault.Purged) {
			out.State = model.ConsumerOvertaken
		}
	}
	return out
}

// UnreadFrom returns the first position of its chain that a consumer has yet to read in the present history.
func UnreadFrom(c *catalog.Catalog, k *catalog.Consumer) batch.Position {
	stuck, is := errors.AsType[*fault.Error](c.CheckConsumer(k))
	if is && stuck.Position != nil {
		return min(k.Cursor.Position, *stuck.Position)
	}
	return k.Cursor.Position
}

// WarnOfRetention marks a consumer that is near one of its channel's limits.
func WarnOfRetention(out *model.Consumer, limit string) {
	out.AtRisk = true
	out.Problem = fmt.Sprintf("the consumer %q of channel %q is so far behind that the limit on %s will soon "+
		"overtake it; let it catch up, or have retention wait with \"consumer hold\"", out.Name, out.Channel, limit)
}

// ConsumerProblems returns a status's lines about consumers: first those that can still be saved, and only so
// many as fit a screen.
func ConsumerProblems(consumers []model.Consumer) []string {
	const mostLines = 5
	var atRisk, stuck []string
	for _, k := range consumers {
		if k.AtRisk {
			atRisk = append(atRisk, k.Problem)
		} else if k.Problem != "" {
			stuck = append(stuck, k.Problem)
		}
	}
	lines := slices.Concat(atRisk, stuck)
	if len(lines) <= mostLines {
		return lines
	}
	more := len(lines) - (mostLines - 1)
	return append(lines[:mostLines-1], fmt.Sprintf("%d more consumers need attention; \"consumers\" lists them", more))
}
