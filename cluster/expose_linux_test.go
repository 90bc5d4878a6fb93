package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/layout"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
)

func (r *rig) publish(id catalog.RecordingID, messages ...[]byte) error {
	p, err := r.client.Publisher(r.ctx, id, client.PublisherOptions{})
	r.ok(err)
	for _, message := range messages {
		if err == nil {
			_, err = p.PublishAsync(r.ctx, message)
		}
	}
	return errors.Join(err, p.Close(r.ctx))
}

// exposed returns an exposed recording that has several segments, and the frames that Aeron clients must get.
func (r *rig) exposed() (catalog.RecordingID, *publication) {
	s := &publication{random: rand.New(rand.NewPCG(3, 4)), geometry: smallTerms}
	recording, err := r.client.Start(r.ctx, "orders | é", 1, client.StartOptions{})
	r.ok(err)
	r.ok(r.publish(recording.ID, s.add(500)...))
	_, err = r.client.ExposeToAeron(r.ctx, recording.ID, client.ExposeOptions{TermLength: smallTerms.TermLength})
	r.ok(err)
	recording, err = r.client.Describe(r.ctx, recording.ID)
	r.ok(err)
	if a := recording.Aeron; a.Channel != "aeron:udp?alias=orders____" || a.Start != 0 || a.End != s.end {
		r.Fatalf("Aeron clients see %+v, and not the end %d", a, s.end)
	}
	return recording.ID, s
}

// expectStart insists that Aeron clients see a recording from the end of the message before its own start.
func (r *rig) expectStart(recording client.Recording, s *publication) {
	r.Helper()
	var want catalog.BytePosition
	if recording.Start > 0 {
		want = s.ends[recording.Start-1]
	}
	if recording.Aeron.Start != want {
		r.Fatalf("position %d is the byte position %d, not %d", recording.Start, recording.Aeron.Start, want)
	}
	r.expectSeeks(recording.ID, s, want)
}

func TestAnExposedRecordingKeepsItsPositions(t *testing.T) {
	t.Parallel()
	r := newSmallRig(t, 3)
	id, s := r.exposed()
	leader, followers := r.roles()
	live, from := r.openFrames(followers[0], id, s.end, api.UntilStop), s.end
	r.ok(r.publish(id, s.add(500)...))
	leader.kill()
	r.ok(r.publish(id, s.add(200)...))
	if got, err := r.readUpTo(live, s.end); err != nil || !bytes.Equal(got, s.between(from, s.end)) {
		t.Fatalf("the live replay has other frames: %v", err)
	}
	r.start(leader)
	r.awaitHealthy()
	r.expectSeeks(id, s, 0)

	segments, err := r.client.Segments(r.ctx, id)
	r.ok(err)
	r.await("a mark for each segment", func() bool {
		return len(followers[0].member.service.Store.Applied().Recordings.Get(id).Aeron.Marks) == len(segments)
	})
	for _, step := range []func() (client.Recording, error){
		func() (client.Recording, error) { return r.client.DetachSegments(r.ctx, id, 900) },
		func() (client.Recording, error) { return r.client.AttachSegments(r.ctx, id, new(client.Position(600))) },
		func() (client.Recording, error) { return r.client.AttachSegments(r.ctx, id, nil) },
		func() (client.Recording, error) { return r.client.PurgeSegments(r.ctx, id, 300) },
	} {
		recording, err := step()
		r.ok(err)
		r.expectStart(recording, s)
	}

	_, err = r.client.Stop(r.ctx, id)
	r.ok(err)
	if _, err := r.readUpTo(live, layout.Endless); !errors.Is(err, io.EOF) {
		t.Errorf("at the stop: %v", err)
	}
	_, err = r.client.Truncate(r.ctx, id, 1000)
	r.ok(err)
	s.messages, s.ends, s.end = s.messages[:1000], s.ends[:1000], s.ends[999]
	s.frames = slices.DeleteFunc(s.frames, func(f sentFrame) bool { return f.at >= s.end })
	_, err = r.client.Extend(r.ctx, id)
	r.ok(err)
	r.ok(r.publish(id, s.add(300)...))
	_, err = r.client.SetRetention(r.ctx, id, client.Retention{MaxBytes: 400 << 10})
	r.ok(err)
	var recording client.Recording
	r.await("retention", func() bool {
		recording, err = r.client.Describe(r.ctx, id)
		return err == nil && recording.Start > 600
	})
	recording, err = r.client.SetRetention(r.ctx, id, client.Retention{})
	r.ok(err)

	for _, m := range r.nodes {
		m.kill()
	}
	for _, m := range r.nodes {
		r.start(m)
	}
	r.awaitHealthy()
	recording, err = r.client.Describe(r.ctx, id)
	r.ok(err)
	r.expectStart(recording, s)
}

func TestASeekInAnExposedRecordingReadsNoEarlierSegment(t *testing.T) {
	t.Parallel()
	r := newSmallRig(t, 1)
	id, s := r.exposed()
	m := r.nodes[0]
	files, err := filepath.Glob(filepath.Join(m.config.DataDir, "recordings", "*", "*.seg"))
	if err != nil || len(files) < 4 {
		t.Fatalf("the segments are %v, %v", files, err)
	}
	for _, file := range files[:len(files)-2] {
		r.ok(os.WriteFile(file, make([]byte, 64<<10), 0o600))
	}
	r.expectFrames(m, id, s, s.ends[len(s.ends)-3])
	request := service.FrameRequest{Recording: id, Position: s.ends[len(s.ends)-1] + 32}
	if _, err := m.member.service.OpenFrameReader(r.ctx, admin, request); !errors.Is(err, fault.OutOfRange) {
		t.Errorf("past the end: %v", err)
	}
}

func TestTheTermOfAnExposedRecordingBoundsItsMessages(t *testing.T) {
	t.Parallel()
	r := newSmallRig(t, 1)
	recording, err := r.client.Start(r.ctx, "orders", 1, client.StartOptions{})
	r.ok(err)
	id := recording.ID
	r.ok(r.publish(id, []byte("small"), make([]byte, 2<<20+1)))
	earlier, err := r.client.Publisher(r.ctx, id, client.PublisherOptions{})
	r.ok(err)
	expose := func(options client.ExposeOptions, want error) {
		t.Helper()
		if recording, err = r.client.ExposeToAeron(r.ctx, id, options); !errors.Is(err, want) {
			t.Fatalf("%+v: %v", options, err)
		}
	}
	expose(client.ExposeOptions{TermLength: 16 << 20}, fault.TooLarge)
	expose(client.ExposeOptions{TermLength: 100_000}, fault.Invalid)
	expose(client.ExposeOptions{MTU: 1400}, fault.Invalid)
	expose(client.ExposeOptions{}, nil)
	expose(client.ExposeOptions{MTU: 8192}, fault.Conflict)
	expose(client.ExposeOptions{MTU: 1408}, nil)
	if recording.Aeron.TermLength != 32<<20 {
		t.Errorf("the term length is %d", recording.Aeron.TermLength)
	}

	r.ok(r.publish(id, make([]byte, 4<<20)))
	_, err = earlier.Publish(r.ctx, make([]byte, 4<<20+1))
	_ = earlier.Close(r.ctx)
	later := r.publish(id, make([]byte, 4<<20+1))
	if !errors.Is(err, fault.TooLarge) || !errors.Is(later, fault.TooLarge) {
		t.Errorf("a message over an eighth of a term: %v, and %v", err, later)
	}
	if advice := fmt.Sprint(later); !strings.Contains(advice, "Aeron terms") {
		t.Errorf("the advice names another limit: %s", advice)
	}
}
