package datatest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/remote"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
)

// session is an Aeron client of one member.
type session struct {
	t       *testing.T
	socket  *udp.Socket
	archive *remote.Archive
	streams catalog.StreamID // the newest replay's

	mu   sync.Mutex
	news []control.Message
}

func connect(t *testing.T, m *member) *session {
	t.Helper()
	socket, err := udp.Listen(udp.SocketConfig{Address: netip.AddrPortFrom(localhost, 0)})
	must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	s := &session{t: t, socket: socket, streams: 100}
	s.archive, err = remote.Connect(t.Context(), remote.Config{
		Socket: socket, Address: m.door, Stream: catalog.StreamID(control.RequestStream), Timeout: patience,
		OnNews: func(news control.Message) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.news = append(s.news, news)
		},
	})
	must(t, err)
	t.Cleanup(func() { s.archive.Close(t.Context()) })
	return s
}

func (s *session) try(template control.Template, fill func(*control.Request)) (int64, error) {
	request := control.NewRequest(template)
	fill(request)
	return s.archive.Ask(s.t.Context(), request)
}

func (s *session) ask(template control.Template, fill func(*control.Request)) int64 {
	s.t.Helper()
	result, err := s.try(template, fill)
	must(s.t, err)
	return result
}

func about(id catalog.RecordingID) func(*control.Request) {
	return func(r *control.Request) { r.Recording = int64(id) }
}

func withID(id int64) func(*control.Request) { return func(r *control.Request) { r.ID = id } }

func toRecord(channel string) func(*control.Request) {
	return func(r *control.Request) { r.Channel, r.Stream, r.Location = channel, streamID, control.Remote }
}

func unicast(at netip.AddrPort) string { return fmt.Sprintf("aeron:udp?endpoint=%v", at) }

// record subscribes, and returns the first publisher's recording.
func (s *session) record(channel string) catalog.RecordingID {
	s.t.Helper()
	s.ask(control.StartRecording, toRecord(channel))
	return catalog.RecordingID(s.signal(control.SignalStart).Recording)
}

// take waits for the first news that matches, and removes it.
func (s *session) take(what string, matches func(control.Message) bool) (found control.Message) {
	s.t.Helper()
	await(s.t, what, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		if at := slices.IndexFunc(s.news, matches); at >= 0 {
			found = s.news[at]
			s.news = slices.Delete(s.news, at, at+1)
		}
		return found != nil
	})
	return found
}

func (s *session) signal(kind control.SignalKind) *control.Signal {
	s.t.Helper()
	return s.take(fmt.Sprint("the signal ", kind), func(news control.Message) bool {
		signal, isSignal := news.(*control.Signal)
		return isSignal && signal.Kind == kind
	}).(*control.Signal)
}

func (s *session) awaitStop(at frame.Position) {
	s.t.Helper()
	if stop := s.signal(control.SignalStop); stop.Position != at {
		s.t.Fatalf("recording %d stopped at %d, and not at %d", stop.Recording, stop.Position, at)
	}
}

func (s *session) lateError() error {
	s.t.Helper()
	return s.take("a late error", func(news control.Message) bool {
		_, isResponse := news.(*control.Response)
		return isResponse
	}).(*control.Response).Err()
}

func isRefusal(t *testing.T, err error, code control.ErrorCode, text string) {
	t.Helper()
	if refusal, ok := errors.AsType[*control.Error](err); !ok || refusal.Code != code || !strings.Contains(refusal.Text, text) {
		t.Fatalf("got %#v, and not error %d with %q", err, code, text)
	}
}

// replay is the receiving end of one.
type replay struct {
	t        *testing.T
	id       int64
	image    *udp.Image
	position frame.Position
	frames   []frame.Frame // without the padding
}

func (s *session) toReplay(id catalog.RecordingID, from frame.Position, length int64, more string) func(*control.Request) {
	s.streams++
	return func(r *control.Request) {
		r.Recording, r.Position, r.Length = int64(id), from, length
		r.Channel, r.Stream = unicast(s.socket.Address())+more, int32(s.streams)
	}
}

func (s *session) replay(id catalog.RecordingID, from frame.Position, length int64, parameters ...string) *replay {
	s.t.Helper()
	request := s.toReplay(id, from, length, strings.Join(parameters, ""))
	receiver, err := s.socket.Receive(udp.ReceiverConfig{StreamID: s.streams})
	must(s.t, err)
	r := &replay{t: s.t, id: s.ask(control.Replay, request)}
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	r.image, err = receiver.Accept(ctx)
	must(s.t, err)
	if session := r.image.Stream().SessionID; session != catalog.SessionID(r.id) {
		s.t.Fatalf("replay %#x has the session %#x", r.id, session)
	}
	r.image.Start()
	r.position = r.image.JoinPosition()
	return r
}

// readTo returns the error that has kept it from getting there.
func (r *replay) readTo(position frame.Position) error {
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	for r.position < position {
		run, err := r.image.Read(ctx)
		if err != nil {
			return err
		}
		r.position = run.End
		for f := range frame.All(bytes.Clone(run.Frames)) {
			if !f.IsPad() {
				r.frames = append(r.frames, f)
			}
		}
	}
	return nil
}

// finish requires the replay to end at a position, with exactly the frames that the publisher sent.
func (r *replay) finish(p *publisher, end frame.Position) {
	r.t.Helper()
	if err := r.readTo(end + 1); !errors.Is(err, io.EOF) || r.position != end {
		r.t.Fatalf("the replay ended at %d with %v, and not at %d", r.position, err, end)
	}
	r.image.Leave()
	sent := p.between(r.image.JoinPosition(), end)
	for i, f := range r.frames {
		f.Stamp(p.stream, f.TermID(), f.TermOffset())
		if i < len(sent) && !bytes.Equal(f, sent[i]) {
			r.t.Fatalf("frame %d is %+v, and not %+v, or its payload differs", i, f.Header(), sent[i].Header())
		}
	}
	if len(r.frames) != len(sent) {
		r.t.Fatalf("the replay has %d frames, and not %d", len(r.frames), len(sent))
	}
}

// checkMessages requires a native reader to see all of a publisher's messages, once each.
func (r *rig) checkMessages(id catalog.RecordingID, p *publisher) {
	r.t.Helper()
	reader, err := r.client.Replay(r.t.Context(), id, client.ReplayOptions{})
	must(r.t, err)
	defer reader.Close()
	var read [][]byte
	for message, err := range reader.Messages(r.t.Context()) {
		must(r.t, err)
		read = append(read, bytes.Clone(message.Data))
	}
	if !slices.EqualFunc(read, p.messages, bytes.Equal) {
		r.t.Fatalf("the %d messages that were read differ from the %d that were sent", len(read), len(p.messages))
	}
}
