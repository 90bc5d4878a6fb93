package transport

import (
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"
)

// A pulse is the interim response "102 Processing". A member sends pulses while it works on a Dialer's
// request, so that the Dialer can tell a long wait from a dead connection.
const (
	firstPulse = 100 * time.Millisecond
	pulseEvery = 500 * time.Millisecond

	// pulseToken asks for pulses. It must be in two headers: a proxy for HTTP, which may not cope with
	// pulses, drops it from Connection, and a forwarding member that knows none drops it from dialerHeader.
	pulseToken = "tapedeck-pulse"
	// pulseHeader in an answer says that requests on this connection get pulses if they ask.
	pulseHeader = "Tapedeck-Pulse"
)

// askForPulses leaves out a request whose own interim response would get in their way.
func askForPulses(h http.Header) {
	if h.Get("Expect") == "" && h.Get("Upgrade") == "" {
		h.Set(dialerHeader, pulseToken)
		h.Add("Connection", pulseToken)
	}
}

func wantsPulses(h http.Header) bool {
	return h.Get(dialerHeader) == pulseToken && slices.Contains(h.Values("Connection"), pulseToken) &&
		h.Get("Expect") == "" && h.Get("Upgrade") == ""
}

// Pulse shows a Dialer signs of life until next begins its answer. Other callers see no difference. It
// must be the server's outermost handler, since any wait in front of it would be silent.
func Pulse(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !wantsPulses(r.Header) {
			next.ServeHTTP(w, r)
			return
		}
		p := &pulser{client: w, header: http.Header{pulseHeader: {"1"}}}
		p.mu.Lock()
		p.timer = time.AfterFunc(firstPulse, p.pulse)
		p.mu.Unlock()
		defer p.finish()
		next.ServeHTTP(p, r)
	})
}

// pulser shares a ResponseWriter between a handler and the timer that sends pulses.
type pulser struct {
	// header is the handler's own until it answers, because net/http reads the real one for each pulse.
	header http.Header

	mu       sync.Mutex
	client   http.ResponseWriter
	timer    *time.Timer
	answered bool
	finished bool
}

func (p *pulser) pulse() {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.finished:
	case p.answered:
		// The start of the answer may still lie in a buffer. A failure shows at the handler's next write.
		_ = http.NewResponseController(p.client).Flush()
	default:
		p.client.WriteHeader(http.StatusProcessing)
		p.timer.Reset(pulseEvery)
	}
}

// beginAnswer needs mu.
func (p *pulser) beginAnswer() {
	if !p.answered {
		p.answered = true
		maps.Copy(p.client.Header(), p.header)
		p.header = p.client.Header()
	}
}

func (p *pulser) finish() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.beginAnswer()
	p.finished = true
	p.timer.Stop()
}

func (p *pulser) Header() http.Header { return p.header }

func (p *pulser) WriteHeader(status int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.beginAnswer()
	p.client.WriteHeader(status)
}

func (p *pulser) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.beginAnswer()
	return p.client.Write(data)
}

// FlushError is for http.ResponseController.
func (p *pulser) FlushError() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.beginAnswer()
	return http.NewResponseController(p.client).Flush()
}

// Unwrap lets http.ResponseController set deadlines.
func (p *pulser) Unwrap() http.ResponseWriter { return p.client }
