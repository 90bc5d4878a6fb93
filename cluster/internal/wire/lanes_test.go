package wire

import (
	"bytes"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/transport"
)

func connectLanes(t *testing.T, silence time.Duration) (*Lanes, *LaneReader) {
	accepted := make(chan *transport.Conn, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, err := transport.Upgrade(w, r); err == nil {
			accepted <- conn
		}
	}))
	defer server.Close()
	var sending, receiving Lanes
	for range LaneCount {
		conn, err := new(transport.Dialer).Open(t.Context(), transport.Target{Address: server.Listener.Addr().String()}, "/")
		if err != nil {
			t.Fatal(err)
		}
		receiving.Conns = append(receiving.Conns, conn)
		sending.Conns = append(sending.Conns, <-accepted)
	}
	reader := NewLaneReader(t.Context(), &receiving, silence)
	t.Cleanup(sending.Close)
	t.Cleanup(reader.Close)
	return &sending, reader
}

func TestLanesKeepTheOrderOfFramesOfAnySize(t *testing.T) {
	lanes, reader := connectLanes(t, time.Minute)
	const frames = 100
	payloadOf := func(n int) []byte {
		sizes := []int{0, 1, laneBytes - 1, 1000, laneBytes, 3}
		if n == frames/2 {
			return make([]byte, aheadBytes+1)
		}
		return bytes.Repeat([]byte{byte(n)}, sizes[n%len(sizes)])
	}
	go func() {
		for n := range frames {
			_ = lanes.Send(Copies, payloadOf(n)) // the reader would miss it
		}
	}()
	for n := range frames {
		if _, payload, err := reader.Read(); err != nil || !bytes.Equal(payload, payloadOf(n)) {
			t.Fatalf("frame %d has %d bytes, %v", n, len(payload), err)
		}
	}
	lanes.Close()
	for range 2 {
		if _, _, err := reader.Read(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("after the close, Read gave %v", err)
		}
	}
}

func TestALaneIsEmptiedBeforeItsTurnAndDoesNotHideAnothersSilence(t *testing.T) {
	lanes, reader := connectLanes(t, 20*time.Millisecond)
	if err := lanes.Conns[1].Send(Copies, []byte("early")); err != nil {
		t.Fatal(err)
	}
	if _, _, err := reader.Read(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("a silent first lane gave %v", err)
	}
	if early := reader.queues[1].take(time.Minute); string(early.payload) != "early" {
		t.Fatalf("the second lane has %q, %v", early.payload, early.err)
	}
}
