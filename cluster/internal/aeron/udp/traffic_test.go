package udp

import (
	"testing"
	"time"
)

func TestOnlyABusySocketWithRoomNaps(t *testing.T) {
	for name, c := range map[string]struct {
		bytes, window int
		every         time.Duration
		naps          bool
	}{
		"a trickle":              {1408, 2 << 20, 200 * time.Microsecond, false},
		"datagram upon datagram": {1408, 2 << 20, 10 * time.Microsecond, true},
		"what a nap gathers":     {200 << 10, 2 << 20, 3 * nap, true},
		"a small window":         {1408, 128 << 10, 10 * time.Microsecond, false},
		"a window that fills":    {1500 << 10, 2 << 20, nap, false},
		"no image":               {1408, 0, 10 * time.Microsecond, false},
	} {
		var seen traffic
		now, napped := time.Unix(1, 0), false
		for range 1000 {
			now = now.Add(c.every)
			seen.add(c.bytes)
			seen.limitTo(c.window)
			napped = seen.callsForNap(now) || napped
		}
		if napped != c.naps {
			t.Errorf("%s: napped is %t", name, napped)
		}
	}
}
