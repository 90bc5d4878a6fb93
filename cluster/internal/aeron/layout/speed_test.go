package layout

import (
	"fmt"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// load is a run of equal messages that fills one batch, and the ways to process it again and again.
type load struct {
	geometry catalog.Geometry
	run      []byte
	count    int
	packer   *Packer
	packed   batch.Batch
	buffer   []byte
}

func newLoad(size int, reserved bool) *load {
	l := &load{geometry: catalog.Geometry{TermLength: 16 << 20, MTU: 1408}, buffer: make([]byte, 64<<10)}
	for at := catalog.BytePosition(0); len(l.run) < 200<<10; l.count++ {
		first := len(l.run)
		l.run, at = AppendFrames(l.run, l.geometry, at, make([]byte, size))
		if reserved {
			l.run[first+24] = 1
		}
	}
	l.packer = NewPacker(PackerConfig{
		Geometry: l.geometry, BatchSize: 256 << 10, MaxMessageSize: MaxMessageSize,
		Buffer: func() []byte { return l.packed }, Emit: func(b batch.Batch) { l.packed = b },
	})
	return l
}

func (l *load) pack(t testing.TB) {
	l.packer.at, l.packer.batch.end = 0, 0
	must(t, l.packer.Pack(l.run))
	l.packer.Seal()
}

func (l *load) check(t testing.TB) { must(t, Check(l.geometry, l.packed)) }

func (l *load) unpack(t testing.TB) {
	u := NewUnpacker(UnpackerConfig{Geometry: l.geometry, Limit: Endless})
	u.Load(l.packed, catalog.Unbounded)
	for n := 1; n > 0; {
		var err error
		if n, err = u.Read(l.buffer); err != nil {
			t.Fatal(err)
		}
	}
}

func eachLoad(do func(name string, l *load, step func(testing.TB))) {
	for _, size := range []int{100, 1024, 32 << 10} {
		for _, reserved := range []bool{false, true} {
			l, name := newLoad(size, reserved), fmt.Sprintf("size=%d/reserved=%t", size, reserved)
			do("pack/"+name, l, l.pack)
			do("check/"+name, l, l.check)
			do("unpack/"+name, l, l.unpack)
		}
	}
}

func TestNothingIsAllocatedPerFrame(t *testing.T) {
	eachLoad(func(name string, _ *load, step func(testing.TB)) {
		if allocations := testing.AllocsPerRun(3, func() { step(t) }); allocations > 1 {
			t.Errorf("%s allocates %v times for a batch", name, allocations)
		}
	})
}

func BenchmarkFrames(b *testing.B) {
	eachLoad(func(name string, l *load, step func(testing.TB)) {
		l.pack(b)
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(l.run)))
			for b.Loop() {
				step(b)
			}
			b.ReportMetric(float64(b.N*l.count)/b.Elapsed().Seconds()/1e6, "Mmsg/s")
		})
	})
}
