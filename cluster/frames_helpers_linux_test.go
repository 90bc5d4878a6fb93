package cluster

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/layout"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/framed"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
)

var smallTerms = catalog.Geometry{TermLength: 64 << 10, MTU: 1408}

// publication is the frames that a publisher has sent, with session and stream ids of zero.
type publication struct {
	random   *rand.Rand
	geometry catalog.Geometry
	reserved bool // whether frames get reserved values
	end      catalog.BytePosition
	frames   []sentFrame
	messages [][]byte
	ends     []catalog.BytePosition // of each message
}

type sentFrame struct {
	at    catalog.BytePosition
	bytes []byte
}

// newPublication makes one with reserved values, wrapping term ids and a start far from 0.
func newPublication() *publication {
	geometry := smallTerms
	geometry.InitialTermID = 1<<31 - 1003
	return &publication{random: rand.New(rand.NewPCG(1, 2)), geometry: geometry, reserved: true, end: 1000<<16 + 4096}
}

// add sends messages, some of them in fragments, and returns them.
func (s *publication) add(count int) [][]byte {
	for range count {
		message := make([]byte, s.random.IntN([]int{200, 200, 200, 6000}[s.random.IntN(4)]))
		for i := range message {
			message[i] = byte(s.random.Uint32())
		}
		s.addMessage(message)
	}
	return s.messages[len(s.messages)-count:]
}

func (s *publication) addMessage(message []byte) {
	run, _ := layout.AppendFrames(nil, s.geometry, s.end, message)
	for len(run) > 0 {
		span := (int(binary.LittleEndian.Uint32(run)) + 31) &^ 31
		size := span
		if isPadding := run[6] == 0; isPadding {
			size = 32
		} else if s.reserved && s.random.IntN(3) == 0 {
			binary.LittleEndian.PutUint64(run[24:], s.random.Uint64())
		}
		s.frames = append(s.frames, sentFrame{at: s.end, bytes: run[:size]})
		s.end += catalog.BytePosition(span)
		run = run[size:]
	}
	s.messages = append(s.messages, message)
	s.ends = append(s.ends, s.end)
}

// pad gives up a little space, as an aborted claim does. A message must come before the next.
func (s *publication) pad() {
	header, _ := layout.AppendFrames(nil, s.geometry, s.end, nil)
	header[6] = 0
	s.frames = append(s.frames, sentFrame{at: s.end, bytes: header})
	s.end += 32
}

// between returns the frames that begin in a range.
func (s *publication) between(from, limit catalog.BytePosition) (run []byte) {
	for _, f := range s.frames {
		if from <= f.at && f.at < limit {
			run = append(run, f.bytes...)
		}
	}
	return run
}

// newSmallRig is newRig with the smallest segments.
func newSmallRig(t *testing.T, members int, adjust ...func(*Config)) *rig {
	return newRig(t, members, append(adjust, func(c *Config) { c.SegmentSize = catalog.MinSegmentSize })...)
}

// roles returns the leader, and the others.
func (r *rig) roles() (leader *node, followers []*node) {
	leader = r.leader()
	return leader, slices.DeleteFunc(slices.Clone(r.nodes), func(n *node) bool { return n == leader })
}

// record starts a recording of a stream, from its present end.
func (r *rig) record(s *publication) catalog.RecordingID {
	r.Helper()
	request := api.AeronCopy{Stream: 7, Geometry: s.geometry, Channel: "aeron:udp?endpoint=127.0.0.1:9", Start: s.end}
	id, _, err := r.nodes[0].member.service.BeginAeronCopy(r.ctx, admin, request)
	r.ok(err)
	return id
}

func (r *rig) openWriter(m *node, id catalog.RecordingID) *framed.Writer {
	r.Helper()
	w, err := m.member.service.OpenFrameWriter(r.ctx, admin, id, nil)
	r.ok(err)
	r.Cleanup(w.Abandon)
	return w
}

// store commits all of a stream that a recording lacks.
func (r *rig) store(m *node, id catalog.RecordingID, s *publication) {
	r.Helper()
	w := r.openWriter(m, id)
	r.ok(w.Write(s.between(w.Committed(), s.end)))
	if end, err := w.Finish(r.ctx); err != nil || end != s.end {
		r.Fatalf("committed up to %d of %d: %v", end, s.end, err)
	}
}

func (r *rig) stopAeron(id catalog.RecordingID) {
	r.Helper()
	leader, _ := r.roles()
	_, err := leader.member.service.StopAeron(r.ctx, admin, id)
	r.ok(err)
}

func (r *rig) openFrames(
	m *node, id catalog.RecordingID, from catalog.BytePosition, length int64,
) *service.FrameReader {
	r.Helper()
	request := service.FrameRequest{Recording: id, Position: from, Length: length}
	reader, err := m.member.service.OpenFrameReader(r.ctx, admin, request)
	r.ok(err)
	r.Cleanup(reader.Close)
	return reader
}

// readUpTo reads until the reader has reached a position, or its end.
func (r *rig) readUpTo(reader *service.FrameReader, until catalog.BytePosition) (run []byte, err error) {
	buffer := make([]byte, 16<<10)
	for err == nil && reader.Position() < until {
		var n int
		n, err = reader.Read(r.ctx, buffer)
		run = append(run, buffer[:n]...)
	}
	return run, err
}

// expectFrames insists that a replay up to the present end has a stream's frames from a position on.
func (r *rig) expectFrames(m *node, id catalog.RecordingID, s *publication, from catalog.BytePosition) {
	r.Helper()
	reader := r.openFrames(m, id, from, api.UntilPresentEnd)
	defer reader.Close()
	got, err := r.readUpTo(reader, layout.Endless)
	if !errors.Is(err, io.EOF) || !bytes.Equal(got, s.between(from, s.end)) {
		r.Fatalf("%s replays other frames from %d, up to %d of %d: %v",
			m.config.Name, from, reader.Position(), s.end, err)
	}
}

// expectSeeks tries replays from frames all over a stream, on every member.
func (r *rig) expectSeeks(id catalog.RecordingID, s *publication, start catalog.BytePosition) {
	r.Helper()
	first := slices.IndexFunc(s.frames, func(f sentFrame) bool { return f.at >= start })
	for _, m := range r.nodes {
		r.expectFrames(m, id, s, start)
		for range 8 {
			r.expectFrames(m, id, s, s.frames[first+s.random.IntN(len(s.frames)-first)].at)
		}
	}
}

func (r *rig) expectMessages(id catalog.RecordingID, want [][]byte) {
	r.Helper()
	reader, err := r.client.Replay(r.ctx, id, client.ReplayOptions{})
	r.ok(err)
	defer reader.Close()
	var got [][]byte
	for message, err := range reader.Messages(r.ctx) {
		r.ok(err)
		got = append(got, bytes.Clone(message.Data))
	}
	if !slices.EqualFunc(got, want, bytes.Equal) {
		r.Fatalf("a native replay has %d messages, and not the %d that were sent", len(got), len(want))
	}
}
