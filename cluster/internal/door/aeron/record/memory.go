package record

import (
	"sync/atomic"

	"github.com/dustin/go-humanize"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

// inFlight is about what a stream's window and its writer's batches hold, besides one unfinished message.
const inFlight = 10 << 20

// memory sets aside for each stream the most that it can hold, so that no stream ever waits for another.
type memory struct {
	limit int64
	taken atomic.Int64
}

// needOf is the most that a stream holds. Its publisher never gets half a term ahead of the commit.
func needOf(g catalog.Geometry) int64 {
	return min(int64(g.TermLength)/2, inFlight+int64(frame.MaxMessage(g)))
}

// take always sets the memory aside, since a recording that is taken over must go on. The error says that a new one
// should not begin. One stream alone may be over the limit.
func (m *memory) take(g catalog.Geometry) (giveBack func(), shortage error) {
	need := needOf(g)
	taken := m.taken.Add(need)
	if taken > m.limit && taken > need {
		shortage = fault.New(fault.Limit, "a stream with terms of %s needs %s of memory, and the others have %s of "+
			"%s; stop one, use a shorter term-length or raise max_receive_memory",
			bytes(int64(g.TermLength)), bytes(need), bytes(taken-need), bytes(m.limit))
	}
	return func() { m.taken.Add(-need) }, shortage
}

func bytes(count int64) string { return humanize.IBytes(uint64(count)) }
