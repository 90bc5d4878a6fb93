package plane

import (
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// progress is how the present catch-up is going, for status. Each of its methods takes its lock.
type progress struct {
	mu    sync.Mutex
	began time.Time // zero while there is nothing to catch up
	state api.CatchUp
}

// received counts bytes from a source, which also ends any failure.
func (p *progress) received(source string, bytes int) {
	p.update(func(state *api.CatchUp) {
		*state = api.CatchUp{Source: source, Bytes: state.Bytes + int64(bytes)}
	})
}

func (p *progress) failed(err error) {
	p.update(func(state *api.CatchUp) { state.Error = err.Error() })
}

func (p *progress) update(change func(*api.CatchUp)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.began.IsZero() {
		p.began = time.Now()
	}
	change(&p.state)
}

// current returns nil if no catch-up is under way.
func (p *progress) current() *api.CatchUp {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.began.IsZero() {
		return nil
	}
	state := p.state
	state.Seconds = time.Since(p.began).Seconds()
	return &state
}

func (p *progress) finish() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.began = time.Time{}
	p.state = api.CatchUp{}
}
