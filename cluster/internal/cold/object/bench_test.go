package object

import (
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
)

var linesFile = flag.String("lines", "", "a file with a message on each line, for BenchmarkLines")

// BenchmarkLines reports what a file takes in the store, as a share of its payload, and the speed of a reader, as a
// share of that of fetching the object and giving it to zstd.
func BenchmarkLines(b *testing.B) {
	if *linesFile == "" {
		b.Skip("it needs -lines FILE")
	}
	text, err := os.ReadFile(*linesFile)
	must(b, err)
	lines := strings.Split(strings.TrimSuffix(string(text), "\n"), "\n")
	for _, perBatch := range []int{1, 10, 500} {
		b.Run(fmt.Sprint(perBatch, " to a batch"), func(b *testing.B) {
			data, payload := orders(lines, perBatch)
			h := newHistory()
			h.end = batch.Position(len(lines))
			o := h.upload(b, data)
			plain, err := zstd.NewReader(nil)
			must(b, err)
			defer plain.Close()

			var ours, bare time.Duration
			for b.Loop() {
				began := time.Now()
				reader := h.NewReader(h.find, 0)
				for reader.Position() < h.end {
					_, err := reader.Next(b.Context(), h.recording, h.end)
					must(b, err)
				}
				reader.Close()
				ours += time.Since(began)

				began = time.Now()
				body, err := h.memory.Get(b.Context(), o.Key(), 0, bucket.ToEnd)
				must(b, err)
				must(b, plain.Reset(body))
				_, err = io.Copy(io.Discard, plain)
				must(b, err)
				bare += time.Since(began)
			}
			b.ReportMetric(float64(o.Size)/float64(payload), "size/payload")
			b.ReportMetric(float64(bare)/float64(ours), "speed/bare")
		})
	}
}
