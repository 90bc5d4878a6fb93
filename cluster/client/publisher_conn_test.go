package client

import "testing"

// Otherwise it would be cut off and resent for ever.
func TestALargeBatchGetsTimeToCrossASlowLink(t *testing.T) {
	const bytesPerSecond = 256 << 10
	for _, size := range []int{100, 1<<20 - 1, 1 << 20, 16 << 20} {
		p := Publisher{queue: []*flight{{data: make([]byte, size)}}}
		if needs := float64(size) / bytesPerSecond; p.patience().Seconds() <= needs || p.patience() < redialAfter {
			t.Errorf("a batch of %d bytes needs %.1f s and gets %v", size, needs, p.patience())
		}
	}
}
