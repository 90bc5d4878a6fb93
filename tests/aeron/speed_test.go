//go:build aeron

package aeron

import (
	"fmt"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// rates are in messages a second.
type rates struct{ record, replay float64 }

// BenchmarkBesideAStockArchive has the same stock client use three members and one stock archive, in turns.
func BenchmarkBesideAStockArchive(b *testing.B) {
	java := newJVM(b)
	const rounds = 5
	var recordRatios, replayRatios []float64
	for round := range rounds {
		var ours, theirs rates
		// Each side runs alone, since the stock archive's threads spin while they wait.
		b.Run(fmt.Sprintf("round %d, Tapedeck", round), func(b *testing.B) {
			ours = java.in(b).measure(b, startCluster(b, 3).Leader().Aeron)
		})
		b.Run(fmt.Sprintf("round %d, stock", round), func(b *testing.B) {
			theirs = java.in(b).measure(b, java.in(b).stockArchive())
		})
		recordRatios = append(recordRatios, ours.record/theirs.record)
		replayRatios = append(replayRatios, ours.replay/theirs.replay)
	}
	slices.Sort(recordRatios)
	slices.Sort(replayRatios)
	fmt.Printf("of the stock archive: record %.2f, replay %.2f (every round: %.2f and %.2f)\n",
		recordRatios[rounds/2], replayRatios[rounds/2], recordRatios, replayRatios)
}

func (j jvm) measure(b *testing.B, control string) (measured rates) {
	b.Helper()
	program := j.start("Throughput", control)
	_, err := fmt.Sscan(program.await("rates"), &measured.record, &measured.replay)
	harness.Must(b, err)
	b.ReportMetric(measured.record, "recorded/s")
	b.ReportMetric(measured.replay, "replayed/s")
	return measured
}
