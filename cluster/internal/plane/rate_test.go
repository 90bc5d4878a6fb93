package plane

import (
	"testing"
	"time"
)

func TestARateIsSteadyUnderLoadAndZeroSoonAfter(t *testing.T) {
	began := time.Unix(1e9, 0)
	var meter rateMeter
	for tenth := range 205 {
		meter.add(100, began.Add(time.Duration(tenth)*time.Second/10))
	}
	for after, want := range map[time.Duration]float64{
		20500 * time.Millisecond: 1000,
		23 * time.Second:         500,
		26 * time.Second:         0,
		-time.Hour:               0, // the clock was set back
	} {
		if got := meter.perSecond(began.Add(after)); got != want {
			t.Errorf("after %v it is %v, want %v", after, got, want)
		}
	}
}
