package remote

import (
	"errors"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/uri"
)

// Package peertest runs this client against real members. These are the archives that a member never is.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func listen(t *testing.T) *udp.Socket {
	socket := must(udp.Listen(udp.SocketConfig{Address: netip.MustParseAddrPort("127.0.0.1:0")}))
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

// connectTo connects to an archive that calls answer for each request.
func connectTo(t *testing.T, answer func(*control.Request, *udp.Sender)) (*Archive, error) {
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	server, client := listen(t), listen(t)
	requests := must(server.Receive(udp.ReceiverConfig{StreamID: 10}))
	serving.Go(func() {
		image := must(requests.Accept(t.Context()))
		image.Start()
		var responses *udp.Sender
		for messages := udp.NewMessages(image, maxMessage); ; {
			encoded, err := messages.Next(t.Context())
			if err != nil {
				return
			}
			request := must(control.Decode(encoded)).(*control.Request)
			if responses == nil {
				session := *must(uri.Parse(request.Channel)).SessionID
				responses = must(server.Send(udp.SenderConfig{
					Stream:   frame.Stream{SessionID: session, StreamID: catalog.StreamID(request.Stream)},
					Geometry: image.Geometry(), Destination: client.Address(), Timeout: time.Minute,
				}))
			}
			answer(request, responses)
		}
	})
	return Connect(t.Context(), Config{
		Socket: client, Address: server.Address(), Stream: 10, Credentials: "word", Timeout: time.Minute,
	})
}

func say(to *udp.Sender, message control.Message) { _ = to.Offer(control.Append(nil, message)) }

func TestARefusalOrAChallengeEndsTheConnect(t *testing.T) {
	for words, answer := range map[string]func(*control.Request, *udp.Sender){
		"wrong word": func(r *control.Request, to *udp.Sender) {
			say(to, &control.Response{
				Correlation: r.Correlation, Code: control.Failed, Relevant: int64(control.AuthenticationRejected),
				Text: "wrong " + r.Credentials,
			})
			_ = to.Finish(t.Context())
		},
		"sends a challenge": func(r *control.Request, to *udp.Sender) {
			say(to, &control.Challenge{Correlation: r.Correlation})
		},
	} {
		_, err := connectTo(t, answer)
		refusal, _ := errors.AsType[*control.Error](err)
		if refusal == nil || refusal.Code != control.AuthenticationRejected || !strings.Contains(refusal.Text, words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}

func TestUnknownMessagesAreSkippedAndAMalformedOneEndsTheSession(t *testing.T) {
	archive := must(connectTo(t, func(r *control.Request, to *udp.Sender) {
		switch r.Template {
		case control.Connect:
			_ = to.Offer([]byte{0, 0, 0xff, 0xff, 101, 0, 13, 0})
			say(to, &control.Ping{})
			say(to, &control.Response{Correlation: r.Correlation, Relevant: 42})
		case control.ArchiveID:
			say(to, &control.Response{Correlation: r.Correlation, Relevant: int64(r.Session)})
		case control.ListOne:
			_ = to.Offer([]byte{1})
		}
	}))
	defer archive.Close(t.Context())
	if session, err := archive.Ask(t.Context(), control.NewRequest(control.ArchiveID)); session != 42 {
		t.Errorf("asked in session %d: %v", session, err)
	}
	if _, err := archive.Describe(t.Context(), 1); !errors.Is(err, control.ErrMalformed) {
		t.Errorf("got %v", err)
	}
}
