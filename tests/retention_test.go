package tests

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

const smallSegment = 64 << 10

// succeeds takes a call's two results, as in succeeds(c.Stop(ctx, id))(t).
func succeeds[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		harness.Must(t, err)
		return value
	}
}

// isRefused is the same for a call that must fail with a kind of error and some words.
func isRefused[T any](_ T, err error) func(*testing.T, fault.Code, string) {
	return func(t *testing.T, kind fault.Code, words string) {
		t.Helper()
		if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
			t.Fatalf("got %v, want %s with %q", err, kind, words)
		}
	}
}

func recordingFolder(m *harness.Member, id client.RecordingID, below ...string) string {
	return filepath.Join(m.DataDir, "recordings", fmt.Sprint(id), filepath.Join(below...))
}

func bytesOnDisk(m *harness.Member, id client.RecordingID) (total int64) {
	_ = filepath.WalkDir(recordingFolder(m, id), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil {
				total += info.Size()
			}
		}
		return nil
	})
	return total
}

func TestRetentionBoundsEveryDiskAndSparesWhatIsHeld(t *testing.T) {
	t.Parallel()
	const limit, size = 8 * smallSegment, 1024
	c := harness.New(t, harness.Options{})
	operator, ctx := c.Client(), t.Context()
	id := c.Record("orders", client.StartOptions{SegmentSize: smallSegment})
	succeeds(operator.SetRetention(ctx, id, client.Retention{MaxBytes: limit}))(t)
	bounded := func() {
		t.Helper()
		for _, m := range c.Awake() {
			harness.Eventually(t, m.Name+"'s disk to be within the limit", func() error {
				if used := bytesOnDisk(m, id); used > limit+smallSegment {
					return fmt.Errorf("it has %d bytes", used)
				}
				return nil
			})
		}
	}
	p := c.Producer(id, harness.Load{Size: size}).Send(5 * limit / size)
	bounded()

	held := p.End()
	succeeds(operator.Hold(ctx, id, "audit", held))(t)
	away := c.Leader()
	away.Kill()
	p.Send(5 * limit / size)
	harness.Eventually(t, "retention to reach the hold", func() error {
		if segments := succeeds(operator.Segments(ctx, id))(t); segments[0].End <= held {
			return fmt.Errorf("the oldest segment is %v", segments[0])
		}
		return nil
	})
	isRefused(operator.PurgeSegments(ctx, id, p.End()))(t, client.ErrConflict, `"audit"`)
	isRefused(operator.DetachSegments(ctx, id, p.End()))(t, client.ErrConflict, `"audit"`)
	isRefused(operator.Hold(ctx, id, "late", 0))(t, client.ErrPurged, "now starts at")
	isRefused(operator.Hold(ctx, id, "early", p.End()+1))(t, client.ErrOutOfRange, "out of range")
	isRefused(operator.Release(ctx, id, "other"))(t, client.ErrNotFound, "no hold")
	away.Start()
	c.Intact(p)
	if start := succeeds(operator.Describe(ctx, id))(t).Start; start == 0 || start > held {
		t.Fatalf("the recording starts at %d, with a hold at %d", start, held)
	}

	succeeds(operator.Release(ctx, id, "audit"))(t)
	bounded()
	c.Intact(p)
}

func TestFollowerCarriesOnThroughStopExtendAndFailover(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	operator, ctx := c.Client(), t.Context()
	id := c.Record("orders", client.StartOptions{SegmentSize: smallSegment})
	through, plain := c.Read(id, client.ReplayOptions{Follow: true, ThroughStops: true}), c.Follow(id, nil)
	first := c.Producer(id, harness.Load{}).Send(1500)
	succeeds(operator.Stop(ctx, id))(t)
	harness.Must(t, plain.Wait())
	plain.Saw(first)

	succeeds(operator.Rename(ctx, id, "orders/2"))(t)
	succeeds(operator.Extend(ctx, id))(t)
	second := c.Producer(id, harness.Load{}).Start()
	second.WaitMore(100)
	leader := c.Leader()
	leader.Kill()
	second.WaitMore(100)
	second.Stop()
	succeeds(operator.Stop(ctx, id))(t)
	leader.Start()
	succeeds(operator.Extend(ctx, id))(t)
	third := c.Producer(id, harness.Load{}).Send(100)
	through.Saw(first, second, third)
	if got := succeeds(operator.Newest(ctx, client.Filter{Channel: "orders/2"}))(t); got.ID != id || through.Ended() {
		t.Fatalf("the channel has %+v, and the reader has ended: %t", got, through.Ended())
	}
	isRefused(operator.Rename(ctx, c.Record("quotes", client.StartOptions{}), "orders/2"))(t, client.ErrConflict, "already active")
}

// stored is a message that outlasts its reader.
type stored struct {
	position client.Position
	time     int64
	data     string
}

func drain(t *testing.T, reader *client.Reader) (all []stored, err error) {
	defer reader.Close()
	for message, err := range reader.Messages(t.Context()) {
		if err != nil {
			return all, err
		}
		all = append(all, stored{message.Position, message.Time.UnixNano(), string(message.Data)})
	}
	return all, nil
}

func replayed(t *testing.T, c *client.Client, id client.RecordingID, options client.ReplayOptions) []stored {
	t.Helper()
	return succeeds(drain(t, succeeds(c.Replay(t.Context(), id, options))(t)))(t)
}

func between(all []stored, since, until time.Time) []stored {
	return slices.DeleteFunc(slices.Clone(all), func(m stored) bool { return m.time < since.UnixNano() || m.time >= until.UnixNano() })
}

func TestReplayAndRetentionByTime(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	operator, ctx := c.Client(), t.Context()
	id := c.Record("orders", client.StartOptions{SegmentSize: smallSegment})
	p := c.Producer(id, harness.Load{Size: 500})
	var marks []time.Time
	for range 5 {
		marks = append(marks, time.Now())
		p.Send(200)
	}
	all := replayed(t, operator, id, client.ReplayOptions{})
	exact := time.Unix(0, all[700].time)
	for what, want := range map[client.ReplayOptions][]stored{
		{Since: marks[1], Until: marks[3]}:                     all[200:600],
		{Since: marks[1], Until: marks[3], Follow: true}:       all[200:600],
		{Since: marks[4], Length: new(uint64(3))}:              all[800:803],
		{Since: marks[1], From: &client.Cursor{Position: 990}}: all[990:],
		{Since: exact}:                  between(all, exact, time.Now()),
		{Until: exact}:                  between(all, marks[0], exact),
		{Since: time.Now()}:             nil,
		{Until: marks[0], Follow: true}: nil,
		{Since: marks[0].AddDate(-900, 0, 0), Until: marks[0].AddDate(900, 0, 0)}: all,
	} {
		if got := replayed(t, operator, id, what); !slices.Equal(got, want) {
			t.Errorf("%+v gave %d messages, want %d", what, len(got), len(want))
		}
	}
	isRefused(operator.Replay(ctx, id, client.ReplayOptions{Since: marks[2], Until: marks[1]}))(t, client.ErrInvalid, "swap")

	since, until := time.Now().Add(200*time.Millisecond), time.Now().Add(500*time.Millisecond)
	busy := succeeds(operator.Replay(ctx, id, client.ReplayOptions{Follow: true, Since: since, Until: until}))(t)
	counted := succeeds(operator.Replay(ctx, id, client.ReplayOptions{Follow: true, Since: since, Length: new(uint64(5))}))(t)
	p.Start()
	window, five := succeeds(drain(t, busy))(t), succeeds(drain(t, counted))(t)
	p.Stop()
	all = replayed(t, operator, id, client.ReplayOptions{})
	if !slices.Equal(window, between(all, since, until)) || !slices.Equal(five, between(all, since, time.Now())[:5]) {
		t.Errorf("following gave %d and %d messages, want %d and 5", len(window), len(five), len(between(all, since, until)))
	}
	if idle := replayed(t, operator, id, client.ReplayOptions{Follow: true, Until: time.Now().Add(200 * time.Millisecond)}); !slices.Equal(idle, all) {
		t.Errorf("following an idle recording gave %d of %d messages", len(idle), len(all))
	}

	// An hour spares everything, so the start can only follow from the second limit.
	succeeds(operator.SetRetention(ctx, id, client.Retention{MaxAge: time.Hour}))(t)
	age := time.Since(marks[3])
	succeeds(operator.SetRetention(ctx, id, client.Retention{MaxAge: age}))(t)
	var start client.Position
	harness.WaitFor(t, "old segments to go", func() bool {
		start = succeeds(operator.Describe(ctx, id))(t).Start
		return start > 0
	})
	if newestGone := time.Unix(0, all[start-1].time); time.Since(newestGone) < age || start < 400 {
		t.Errorf("the recording starts at %d, after a message of %v ago; the limit is %v", start, time.Since(newestGone), age)
	}
}
