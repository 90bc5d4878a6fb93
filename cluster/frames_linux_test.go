package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/layout"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
)

func TestFramesGoThroughAFailoverAndATakeover(t *testing.T) {
	t.Parallel()
	r, s := newSmallRig(t, 3), newPublication()
	id, start := r.record(s), s.end
	leader, followers := r.roles()
	following := r.openFrames(followers[1], id, api.FromStart, api.UntilStop)
	var commits []catalog.BytePosition
	w, err := followers[0].member.service.OpenFrameWriter(r.ctx, admin, id, func(at catalog.BytePosition) {
		commits = append(commits, at)
	})
	r.ok(err)
	defer w.Abandon()
	for round := range 30 {
		from := s.end
		s.add(40)
		r.ok(w.Write(s.between(from, s.end)))
		w.Flush()
		if round == 15 {
			leader.kill()
		}
	}
	s.pad()
	r.ok(w.Write(s.between(s.end-32, s.end)))
	w.Flush()
	got, err := r.readUpTo(following, s.end) // which needs the tail
	r.ok(err)

	handedOver := s.end
	s.add(100)
	r.store(followers[1], id, s)
	_ = w.Write(s.between(handedOver, s.end)) // it may know already
	if _, err := w.Finish(r.ctx); !errors.Is(err, fault.Fenced) {
		t.Errorf("the first writer has ended with %v", err)
	}
	for i, at := range commits {
		isTail := i == len(commits)-1
		if i > 0 && at <= commits[i-1] || !isTail && !slices.Contains(s.ends, at) {
			t.Fatalf("the commits are %v", commits)
		}
	}
	r.stopAeron(id)
	rest, err := r.readUpTo(following, layout.Endless)
	if !errors.Is(err, io.EOF) || !bytes.Equal(append(got, rest...), s.between(start, s.end)) {
		t.Fatalf("the live replay has other frames, up to %d of %d: %v", following.Position(), s.end, err)
	}

	r.start(leader)
	r.awaitHealthy()
	r.expectSeeks(id, s, start)
	r.expectMessages(id, s.messages)
}

func TestAReplayIsRefusedOrBoundedAsAeronsIs(t *testing.T) {
	t.Parallel()
	r, s := newSmallRig(t, 1, func(c *Config) { c.MaxReplays = 1 }), newPublication()
	m, id, start := r.nodes[0], r.record(s), s.end
	s.addMessage(make([]byte, 100))
	s.add(50)
	r.store(m, id, s)
	native, err := r.client.Start(r.ctx, "native", 1, client.StartOptions{})
	r.ok(err)
	type refusal struct {
		request service.FrameRequest
		want    error
	}
	expect := func(refusals map[string]refusal) {
		for what, c := range refusals {
			if _, err := m.member.service.OpenFrameReader(r.ctx, admin, c.request); !errors.Is(err, c.want) {
				t.Errorf("%s: %v", what, err)
			}
		}
	}
	at := func(position catalog.BytePosition, length int64) service.FrameRequest {
		return service.FrameRequest{Recording: id, Position: position, Length: length}
	}
	expect(map[string]refusal{
		"unknown":       {service.FrameRequest{Recording: 99}, fault.NotFound},
		"not exposed":   {service.FrameRequest{Recording: native.ID}, fault.NotFound},
		"unaligned":     {at(start+1, -1), fault.Invalid},
		"before":        {at(start-32, -1), fault.OutOfRange},
		"inside":        {at(start+32, -1), fault.OutOfRange},
		"past the end":  {at(s.end+32, -1), fault.OutOfRange},
		"nothing there": {at(s.end, -2), service.ErrNothingToReplay},
		"bad length":    {at(start, -3), fault.Invalid},
	})
	if _, err := m.member.service.OpenFrameReader(r.ctx, service.Caller{}, at(start, -1)); err == nil {
		t.Error("a caller without a role may replay")
	}
	onlyReads := service.Caller{Caller: access.Caller{Role: access.Read}}
	if _, err := m.member.service.OpenFrameWriter(r.ctx, onlyReads, id, nil); !errors.Is(err, fault.Forbidden) {
		t.Errorf("a reader writes: %v", err)
	}

	first := r.openFrames(m, id, start, 1)
	if got, err := r.readUpTo(first, layout.Endless); !errors.Is(err, io.EOF) || !bytes.Equal(got, s.frames[0].bytes) {
		t.Errorf("a replay of one byte has %d, %v", len(got), err)
	}
	expect(map[string]refusal{"over the limit": {at(start, -1), fault.Limit}})
	first.Close()

	waiting := r.openFrames(m, id, s.end, math.MaxInt64)
	briefly, cancel := context.WithTimeout(r.ctx, 10*time.Millisecond)
	defer cancel()
	if _, err := waiting.Read(briefly, make([]byte, 2048)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("at the live end: %v", err)
	}
	s.add(1)
	r.store(m, id, s)
	_, err = r.readUpTo(waiting, s.end)
	r.ok(err)
	stopped, err := m.member.service.StopReplays(r.ctx, admin, api.StopReplays{Recording: id})
	if err != nil || len(stopped) != 1 || !stopped[0].Aeron || !errors.Is(waiting.Err(), fault.Stopped) {
		t.Errorf("stopped %+v, %v, and the reader has %v", stopped, err, waiting.Err())
	}
	r.stopAeron(id)
	expect(map[string]refusal{"at the stop": {at(s.end, -1), fault.OutOfRange}})
}

func TestATruncationInsideABatchEndsReplaysAndCanBeExtended(t *testing.T) {
	t.Parallel()
	r, s := newSmallRig(t, 1), newPublication()
	m, id, start := r.nodes[0], r.record(s), s.end
	s.add(300)
	kept, cut := len(s.frames), s.end
	s.addMessage(make([]byte, 3000))
	s.add(3)
	r.store(m, id, s)
	r.stopAeron(id)
	reader := r.openFrames(m, id, start, api.UntilStop)
	_, err := r.client.Truncate(r.ctx, id, 302)
	r.ok(err)
	if _, err := r.readUpTo(reader, layout.Endless); !errors.Is(err, fault.Truncated) {
		t.Errorf("a replay through a truncation: %v", err)
	}

	// A cut between fragments leaves padding where the first one was.
	inside := s.frames[kept+1].at
	_, err = m.member.service.TruncateAeron(r.ctx, admin, id, inside)
	r.ok(err)
	padding := slices.Clone(s.frames[kept].bytes[:32])
	padding[5], padding[6] = 0xc0, 0
	clear(padding[24:])
	s.frames = append(s.frames[:kept], sentFrame{at: cut, bytes: padding})
	s.messages, s.ends, s.end = s.messages[:300], s.ends[:300], inside
	r.expectFrames(m, id, s, start)

	request := api.AeronCopy{Into: id, Stream: 7, Geometry: s.geometry, Channel: "aeron:udp?endpoint=127.0.0.1:9"}
	_, _, err = m.member.service.BeginAeronCopy(r.ctx, admin, request)
	r.ok(err)
	s.add(100)
	r.store(m, id, s)
	r.expectFrames(m, id, s, cut)
	r.expectFrames(m, id, s, inside)
	r.expectSeeks(id, s, start)
	r.expectMessages(id, s.messages)
}

func TestAMemberWithDamagedFilesStillReplaysAndIsRepaired(t *testing.T) {
	t.Parallel()
	r, s := newSmallRig(t, 3), newPublication()
	id, start := r.record(s), s.end
	s.add(400)
	leader, followers := r.roles()
	r.store(leader, id, s)
	r.expectFrames(followers[0], id, s, start)
	folder := filepath.Join(followers[0].config.DataDir, "recordings", "*", "*.seg")
	files, err := filepath.Glob(folder)
	if err != nil || len(files) < 3 {
		t.Fatalf("%s is %v, %v", folder, files, err)
	}
	sound, err := os.ReadFile(files[1])
	r.ok(err)
	rotten := slices.Clone(sound)
	rotten[len(rotten)-batch.TrailerOverhead-1] ^= 1
	r.ok(os.WriteFile(files[1], rotten, 0o600))

	r.expectFrames(followers[0], id, s, start)
	r.await("the repair", func() bool {
		now, _ := os.ReadFile(files[1])
		return bytes.Equal(now, sound)
	})
}

func TestAMemberThatLacksTheMessagesReplaysThemFromOthers(t *testing.T) {
	t.Parallel()
	r, s := newSmallRig(t, 3), newPublication()
	id, start := r.record(s), s.end
	s.add(100)
	leader, followers := r.roles()
	r.store(leader, id, s)
	reader := r.openFrames(followers[0], id, start, api.UntilStop)
	got, err := r.readUpTo(reader, s.end)
	r.ok(err)

	// A folder in place of its next segment keeps the member from storing any more.
	folders := must(filepath.Glob(filepath.Join(followers[0].config.DataDir, "recordings", "*")))
	for position := range 500 {
		_ = os.Mkdir(filepath.Join(folders[0], fmt.Sprintf("%020d.seg", 100+position)), 0o700)
	}
	s.add(400)
	r.store(leader, id, s)
	rest, err := r.readUpTo(reader, s.end)
	if err != nil || !bytes.Equal(append(got, rest...), s.between(start, s.end)) {
		t.Fatalf("the replay has other frames, up to %d of %d: %v", reader.Position(), s.end, err)
	}
	if held := followers[0].member.plane.Opened(id).View().Held; held == 500 {
		t.Error("the member has stored all of them after all")
	}
}

func TestTheLeaderChecksWhatAPublisherClaims(t *testing.T) {
	t.Parallel()
	r, s := newSmallRig(t, 1), newPublication()
	id := r.record(s)
	s.add(3)
	s.pad()
	r.store(r.nodes[0], id, s)
	native, err := r.client.Start(r.ctx, "native", 1, client.StartOptions{})
	r.ok(err)
	old := newSmallRig(t, 1, func(c *Config) { c.MaxFormat = 1 })
	atFormat1, err := old.client.Start(r.ctx, "native", 1, client.StartOptions{})
	r.ok(err)

	packed := func(at catalog.BytePosition) (b batch.Batch) {
		run, _ := layout.AppendFrames(nil, s.geometry, at, []byte("message"))
		p := layout.NewPacker(layout.PackerConfig{
			Geometry: s.geometry, From: at, MaxMessageSize: 100,
			Buffer: func() []byte { return nil }, Emit: func(made batch.Batch) { b = made },
		})
		r.ok(p.Pack(run))
		p.Seal()
		return b
	}
	var plain, lying batch.Builder
	plain.Add([]byte("message"))
	lying.Add(make([]byte, 500))
	for _, c := range []struct {
		what   string
		client *client.Client
		id     catalog.RecordingID
		batch  batch.Batch
		want   error
	}{
		{"a trailer in a native recording", r.client, native.ID, packed(0), fault.Conflict},
		{"a trailer at format 1", old.client, atFormat1.ID, packed(0), fault.Conflict},
		{"no trailer", r.client, id, plain.Finish(0, 0), fault.Conflict},
		{"another's trailer", r.client, id, lying.FinishWithTrailer(0, 0, packed(s.end).Trailer()), fault.Invalid},
		{"a gap", r.client, id, packed(s.end + 32), fault.Conflict},
		{"frames in the tail", r.client, id, packed(s.end - 32), fault.Conflict},
		{"no batch", r.client, id, []byte("message"), fault.Invalid},
		{"the next frames", r.client, id, packed(s.end), nil},
	} {
		options := client.PublisherOptions{Name: catalog.AeronProducer, AeronFrames: c.id == id && c.client == r.client}
		p, err := c.client.Publisher(r.ctx, c.id, options)
		r.ok(err)
		_, err = p.PublishBatch(r.ctx, c.batch)
		if err = errors.Join(err, p.Close(r.ctx)); !errors.Is(err, c.want) {
			t.Errorf("%s: %v", c.what, err)
		}
	}
	if _, err := r.client.Publisher(r.ctx, id, client.PublisherOptions{}); !errors.Is(err, fault.Conflict) {
		t.Errorf("a native producer: %v", err)
	}
	_, err = old.client.ExposeToAeron(r.ctx, atFormat1.ID, client.ExposeOptions{})
	if !errors.Is(err, fault.Conflict) {
		t.Errorf("exposing at format 1: %v", err)
	}
}

func TestAWriterCommitsAllBeforeAMessageThatIsTooLarge(t *testing.T) {
	t.Parallel()
	const limit = 300 << 10
	r, s := newSmallRig(t, 1, func(c *Config) { c.MaxMessageSize = limit }), newPublication()
	s.geometry, s.end = catalog.Geometry{TermLength: 4 << 20, MTU: 64}, 0
	id := r.record(s)
	s.addMessage(make([]byte, limit)) // whose trailer makes a batch larger than any plain one
	fits := s.end
	s.addMessage(make([]byte, limit+1))
	w := r.openWriter(r.nodes[0], id)
	if err := w.Write(s.between(0, s.end)); !errors.Is(err, fault.TooLarge) {
		t.Errorf("got %v", err)
	}
	if end, err := w.Finish(r.ctx); end != fits || err != nil {
		t.Errorf("committed up to %d, not %d: %v", end, fits, err)
	}
	s.end = fits
	r.expectFrames(r.nodes[0], id, s, 0)
}

func TestWholeBatchesGoOnWhereSingleMessagesLeftOff(t *testing.T) {
	t.Parallel()
	r, s := newSmallRig(t, 1), newPublication()
	id := r.record(s)
	s.add(500)
	r.store(r.nodes[0], id, s)
	options := client.ReplayOptions{From: &client.Cursor{Position: 3}, Length: new(uint64(490))}
	reader, err := r.client.Replay(r.ctx, id, options)
	r.ok(err)
	defer reader.Close()
	var got [][]byte
	for {
		message, err := reader.Next(r.ctx)
		if errors.Is(err, io.EOF) {
			break
		}
		r.ok(err)
		got = append(got, bytes.Clone(message.Data))
		message, data, err := reader.NextBatch(r.ctx)
		if errors.Is(err, io.EOF) {
			break
		}
		b := batch.Batch(data)
		r.ok(errors.Join(err, layout.Check(s.geometry, b)))
		body := b.Body()
		for at := b.Header().First; at < reader.Cursor().Position; at++ {
			if data, body, _ = body.Next(); at >= message.Position {
				got = append(got, bytes.Clone(data))
			}
		}
	}
	if !slices.EqualFunc(got, s.messages[3:493], bytes.Equal) {
		t.Errorf("got %d other messages", len(got))
	}
}
