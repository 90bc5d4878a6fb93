package httpapi

import (
	"errors"
	"net/http"
	"os"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
)

const (
	// uploadSilence is how long a request's body may pause.
	uploadSilence = time.Minute
	// A message that holds memory must bring paceBytes in each paceInterval, as a stream's batch must.
	paceBytes    = 64 << 10
	paceInterval = 2 * time.Second
	// messageCopies is how often a large message is in memory at once: as it was read, in its batch,
	// and in the queue of the publisher's socket.
	messageCopies = 3

	// narrowWindow is how much of a body is read before all that was sent on must be acknowledged.
	narrowWindow = 256 << 10
	// wideWindowMemory is how much of max_receive_memory earns one upload a publisher's whole window
	// instead. That window's buffers take up to half of it.
	wideWindowMemory = 32 << 20
)

// uploadBody reads a body of any length in bounded memory. It waits neither for a sender that has
// gone silent, nor for one that is slow with memory that others may want.
type uploadBody struct {
	request *http.Request
	control *http.ResponseController
	flush   func() error // waits until what was sent on is acknowledged

	wideWindows chan struct{}
	wide        bool // it has one of wideWindows
	unflushed   int

	holding  bool
	owed     int           // bytes that must arrive while holding,
	patience time.Duration // within this much waiting
}

func newUploadBody(w http.ResponseWriter, r *http.Request, wideWindows chan struct{}) *uploadBody {
	b := &uploadBody{request: r, control: http.NewResponseController(w), wideWindows: wideWindows}
	b.allow(uploadSilence) // this also bounds the server's draining of a body that was refused
	return b
}

func (b *uploadBody) allow(wait time.Duration) { _ = b.control.SetReadDeadline(time.Now().Add(wait)) }

func (b *uploadBody) Read(into []byte) (int, error) {
	if b.holding {
		return b.readAtPace(into)
	}
	if err := b.awaitWindow(); err != nil {
		return 0, err
	}
	b.allow(uploadSilence)
	n, err := b.request.Body.Read(into)
	b.unflushed += n
	return n, err
}

// awaitWindow never waits for another upload: without a wide window this one is only slower.
func (b *uploadBody) awaitWindow() error {
	if b.wide || b.unflushed < narrowWindow {
		return nil
	}
	select {
	case b.wideWindows <- struct{}{}:
		b.wide = true
		return nil
	default:
		b.unflushed = 0
		return b.flush()
	}
}

func (b *uploadBody) readAtPace(into []byte) (int, error) {
	if b.owed <= 0 {
		b.owed, b.patience = paceBytes, paceInterval
	}
	began := time.Now()
	b.allow(b.patience)
	n, err := b.request.Body.Read(into[:min(len(into), b.owed)]) // a chunked body would wait to fill it all
	b.owed, b.patience = b.owed-n, b.patience-time.Since(began)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fault.New(fault.Unavailable,
			"a large message came at under %d bytes in %s; send it again over a faster link, or split it",
			paceBytes, paceInterval)
	}
	return n, err
}

// hold sets memory aside for a message that takes up at most so many bytes of the body.
func (b *uploadBody) hold(bytes int64) error {
	if whole := b.request.ContentLength; whole >= 0 {
		bytes = min(bytes, whole)
	}
	err := admission.HoldUpload(b.request, messageCopies*bytes)
	b.holding, b.owed = err == nil, 0
	return err
}

// settle gives the memory back once the publisher needs its copies no more.
func (b *uploadBody) settle() error {
	if err := b.flush(); err != nil {
		return err
	}
	b.holding, b.unflushed = false, 0
	return admission.HoldUpload(b.request, 0)
}

// close must follow the publisher's.
func (b *uploadBody) close() {
	if b.wide {
		<-b.wideWindows
	}
}
