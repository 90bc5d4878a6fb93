package transport

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// tape is one end of a connection. Once it is cut in, it keeps what is written, and reads from memory.
type tape struct {
	net.Conn
	cutIn         bool
	data          bytes.Buffer
	readAtMost    int
	reads, writes int
}

func (c *tape) Read(p []byte) (int, error) {
	if !c.cutIn {
		return c.Conn.Read(p)
	}
	c.reads++
	return c.data.Read(p[:min(len(p), c.readAtMost)])
}

func (c *tape) Write(p []byte) (int, error) {
	if !c.cutIn {
		return c.Conn.Write(p)
	}
	c.writes++
	return c.data.Write(p)
}

// tapedPair returns two ends with TLS, and what lies below each. The test carries the bytes across.
func tapedPair(t *testing.T) (near, far *Conn, sent, arriving *tape) {
	t.Helper()
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	nearPipe, farPipe := net.Pipe()
	sent, arriving = &tape{Conn: nearPipe}, &tape{Conn: farPipe, readAtMost: 1 << 30}
	server := tls.Server(&underlay{Conn: arriving},
		&tls.Config{Certificates: lender.TLS.Certificates, SessionTicketsDisabled: true})
	var handshake sync.WaitGroup
	handshake.Go(func() { _ = server.HandshakeContext(t.Context()) }) // a failure shows at the other end
	dialer := &Dialer{TLS: &tls.Config{InsecureSkipVerify: true}}
	client, err := dialer.secure(t.Context(), &underlay{Conn: sent}, "127.0.0.1:1")
	handshake.Wait()
	must(t, err)
	sent.cutIn, arriving.cutIn = true, true
	near, far = newConn(client, nil), newConn(server, nil)
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far, sent, arriving
}

func TestTLSMovesManyRecordsInEachCall(t *testing.T) {
	const frames = 20
	body := noise(256<<10 - headerSize)
	records := frames * len(body) / recordBytes
	near, far, sent, arriving := tapedPair(t)
	file := fileWith(t, body)
	for range frames / 2 {
		must(t, near.Send(1, body[:5], body[5:]))
		must(t, near.SendFile(1, body[:5], file, 5, int64(len(body)-5)))
	}
	arriving.data = sent.data
	for i := range frames {
		if _, got, err := far.Read(); err != nil || !bytes.Equal(got, body) {
			t.Fatalf("frame %d is wrong: %v", i, err)
		}
	}
	if sent.writes > records/6 || arriving.reads > records/4 {
		t.Fatalf("%d records took %d writes and %d reads", records, sent.writes, arriving.reads)
	}
}

func TestTLSIsReadWhereverTheBytesBreak(t *testing.T) {
	content := noise(700 << 10)
	sizes := []int{0, 1, 100, recordBytes - headerSize, 300 << 10, 3, recordBytes, len(content), 40 << 10, 7, 200 << 10}
	for _, atMost := range []int{3, 1000, recordBytes + 21, recordBytes + 22, 50_000, 1 << 30} {
		near, far, sent, arriving := tapedPair(t)
		for i, size := range sizes {
			must(t, near.Send(FrameType(i), content[:size]))
		}
		arriving.data, arriving.readAtMost = sent.data, atMost
		for i, size := range sizes {
			if kind, got, err := far.Read(); err != nil || int(kind) != i || !bytes.Equal(got, content[:size]) {
				t.Fatalf("with reads of %d bytes, frame %d is wrong: %v", atMost, i, err)
			}
		}
	}
}

func TestTLSRefusesRecordsThatAreChangedOrCutShort(t *testing.T) {
	body := noise(200 << 10)
	for name, spoil := range map[string]func(records []byte) []byte{
		"changed":   func(records []byte) []byte { records[len(records)-20]++; return records },
		"cut short": func(records []byte) []byte { return records[:len(records)-1] },
	} {
		near, far, sent, arriving := tapedPair(t)
		must(t, near.Send(1, body))
		must(t, near.Send(2, []byte("last")))
		arriving.data.Write(spoil(sent.data.Bytes()))
		if _, got, err := far.Read(); err != nil || !bytes.Equal(got, body) {
			t.Fatalf("%s: the frame before it is wrong: %v", name, err)
		}
		if _, _, err := far.Read(); err == nil || errors.Is(err, io.EOF) {
			t.Fatalf("%s: got %v", name, err)
		}
	}
}

func TestPostWithTLSLeavesNothingToAGoroutine(t *testing.T) {
	near, far := pair(t, "tls")
	post := func() {
		var onStack [16]byte
		must(t, near.Post(1, onStack[:]))
		near.out.mu.Lock()
		defer near.out.mu.Unlock()
		if near.out.busy || near.Backlog() > 0 {
			t.Fatal("the frame was queued")
		}
	}
	for range 50 {
		post()
		_, _, err := far.Read()
		must(t, err)
	}
}

func TestAnswersThatTLSCannotSendAreBounded(t *testing.T) {
	below := &underlay{framed: true}
	var err error
	for written := 0; err == nil && written <= maxGathered; written += 27 {
		_, err = below.Write(make([]byte, 27))
	}
	if !errors.Is(err, fault.Limit) {
		t.Fatalf("got %v", err)
	}
}

func TestAReaderWithTLSWidensWhenFramesPileUp(t *testing.T) {
	const frames = 400
	near, far, sent, arriving := tapedPair(t)
	for range frames {
		must(t, near.Send(1, noise(20<<10)))
	}
	arriving.data = sent.data
	defer far.Widen(NewWideBuffers(1))()
	if group := largestGroup(t, far, frames); group < 40 {
		t.Errorf("it got at most %d frames of 20 KiB at once", group)
	}
}
