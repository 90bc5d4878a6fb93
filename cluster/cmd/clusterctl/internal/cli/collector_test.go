package cli

import "testing"

func TestALargeHeapGetsLessRoomForGarbage(t *testing.T) {
	for liveMiB, want := range map[uint64]int{0: 100, 16: 100, 20: 80, 32: 50, 40: 40, 4096: 40} {
		if got := gcPercentFor(liveMiB<<20, liveMiB<<20); got != want {
			t.Errorf("with %d MiB live the percentage is %d, and not %d", liveMiB, got, want)
		}
	}
}

func TestABurstOfBuffersGetsTheUsualRoom(t *testing.T) {
	for stayingMiB, want := range map[uint64]int{0: 100, 16: 100, 100: 70} {
		if got := gcPercentFor(200<<20, stayingMiB<<20); got != want {
			t.Errorf("with %d of 200 MiB staying the percentage is %d, and not %d", stayingMiB, got, want)
		}
	}
}
