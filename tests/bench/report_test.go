package main

import (
	"encoding/xml"
	"strings"
	"testing"
)

func seriesOf(values ...float64) (s series) {
	for round, value := range values {
		s = s.with(round, value)
	}
	return s
}

func TestMedianAndPercentile(t *testing.T) {
	var descending []float64
	for n := 200; n > 0; n-- {
		descending = append(descending, float64(n))
	}
	for name, c := range map[string]struct{ got, want float64 }{
		"odd":        {median([]float64{9, 1, 2}), 2},
		"even":       {median([]float64{9, 1, 2, 4}), 3},
		"p99":        {percentile(descending, 99), 198},
		"p99 of few": {percentile([]float64{3, 7, 5}, 99), 7},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %v, want %v", name, c.got, c.want)
		}
	}
}

func TestRatiosPairTheRounds(t *testing.T) {
	if got := seriesOf(10, 20, 90).over(seriesOf(1, 20, 10)).Median; got != 9 {
		t.Errorf("got %v, want 9; the ratio of the medians would be 2", got)
	}
	if got := seriesOf(10, 20).over(series{}.with(1, 5)); len(got.Rounds) != 1 || got.Median != 4 {
		t.Errorf("with a failed round: got %+v, want only 4", got)
	}
}

func TestVerdicts(t *testing.T) {
	own, other := seriesOf(60, 50, 130), seriesOf(100, 100, 100)
	for _, c := range []struct {
		target target
		other  series
		want   string
	}{
		{target{floor, atLeast, 0.6}, other, "met"},
		{target{floor, atLeast, 0.61}, other, "MISSED"},
		{target{floor, atMost, 0.6}, other, "met"},
		{target{floor, atMost, 0.59}, other, "MISSED"},
		{target{floor, atMost, 2}, series{}, "not measured"},
		{target{"", atMost, 128}, series{}, "MISSED"}, // a limit holds in every round
		{target{"", atMost, 130}, series{}, "met"},
		{target{Against: floor}, other, ""},
	} {
		if got := c.target.judge(own, c.other).Verdict; got != c.want {
			t.Errorf("%+v: got %q, want %q", c.target, got, c.want)
		}
	}
}

func TestTableAndChart(t *testing.T) {
	r := newReport(&bench{rounds: 3, scale: 1, only: []string{"record"}}, "speed", &speedSuite)
	for round, rate := range []float64{300, 350, 280} {
		r.put("record", ours, round, rate)
		r.put("record", floor, round, 400)
	}
	r.finish()
	var table strings.Builder
	if err := r.print(&table); err != nil {
		t.Fatal(err)
	}
	want := "row measure Tapedeck beside ratio target record Record, 100 B, MB/s 300 (280-350) " +
		"floor 400 (400-400) 0.75× at least 0.6 met JetStream - at least 10 not measured"
	if got := strings.Join(strings.Fields(table.String()), " "); !strings.HasSuffix(got, want) {
		t.Errorf("got %q, want it to end %q", got, want)
	}
	if err := xml.Unmarshal([]byte(r.chart()), new(struct{})); err != nil || !strings.Contains(r.chart(), ">300 MB/s<") {
		t.Errorf("bad chart (%v): %s", err, r.chart())
	}
}

func TestMemoryGrowth(t *testing.T) {
	var flat, leaking []memorySample
	for n := range 40 {
		flat = append(flat, memorySample{Mebibytes: []float64{float64(min(10*n, 60)), 30}})
		leaking = append(leaking, memorySample{Mebibytes: []float64{30, 30 + float64(n)}})
	}
	if growth, err := memoryGrowth(flat); growth != 0 || err != nil {
		t.Errorf("flat after a warm-up: got %v, %v", growth, err)
	}
	if growth, err := memoryGrowth(leaking); growth != 20 || err == nil {
		t.Errorf("leaking: got %v, %v", growth, err)
	}
}

func TestPayloadCheck(t *testing.T) {
	sent, message := newPayload(small), newPayload(small).numbered(7)
	if sent.check(7, message) != nil || sent.check(8, message) == nil || sent.check(7, message[:small-1]) == nil {
		t.Error("the check does not tell a message by its number and length")
	}
	if message[small-1] ^= 1; sent.check(7, message) == nil {
		t.Error("a flipped bit passed")
	}
}
