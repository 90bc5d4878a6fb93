package main

import (
	"maps"
	"math"
	"slices"
)

// median needs at least one value.
func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// percentile is the least value that at least p percent of the values do not exceed.
func percentile(values []float64, p float64) float64 {
	rank := int(math.Ceil(p * float64(len(values)) / 100))
	return slices.Sorted(slices.Values(values))[max(rank, 1)-1]
}

// A series is one figure over the rounds. A round that failed is missing from it.
type series struct {
	Median float64         `json:"median"`
	Min    float64         `json:"min"`
	Max    float64         `json:"max"`
	Rounds map[int]float64 `json:"rounds"`
}

func (s series) with(round int, value float64) series {
	rounds := map[int]float64{}
	maps.Copy(rounds, s.Rounds)
	rounds[round] = value
	values := slices.Collect(maps.Values(rounds))
	return series{median(values), slices.Min(values), slices.Max(values), rounds}
}

// over divides round by round, so that the machine's drift cancels out.
func (s series) over(other series) (ratios series) {
	for round, value := range s.Rounds {
		if divisor := other.Rounds[round]; divisor != 0 {
			ratios = ratios.with(round, value/divisor)
		}
	}
	return ratios
}
