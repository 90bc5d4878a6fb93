package monitor

import (
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
)

// metricsForAll say whether a member serves, and nothing about what it holds.
var metricsForAll = []string{"tapedeck_build_info", "tapedeck_ready", "tapedeck_is_leader", "tapedeck_has_leader"}

// MetricsFor leaves a scoped viewer metricsForAll, and the series that are labelled with its own channels or
// recordings. Any other series may sum up what other teams do.
func MetricsFor(viewer access.Caller, c *catalog.Catalog, all prometheus.Gatherer) prometheus.Gatherer {
	if !viewer.Scoped() {
		return all
	}
	hidden := func(series *dto.Metric) bool { return !isAboutOwn(viewer, c, series) }
	return prometheus.GathererFunc(func() (seen []*dto.MetricFamily, err error) {
		families, err := all.Gather()
		for _, family := range families {
			if !slices.Contains(metricsForAll, family.GetName()) {
				family.Metric = slices.DeleteFunc(family.Metric, hidden)
			}
			if len(family.GetMetric()) > 0 {
				seen = append(seen, family)
			}
		}
		return seen, err
	})
}

func isAboutOwn(viewer access.Caller, c *catalog.Catalog, series *dto.Metric) bool {
	for _, label := range series.GetLabel() {
		switch label.GetName() {
		case "channel":
			return viewer.Sees(c, label.GetValue())
		case "recording":
			id, _ := strconv.ParseUint(label.GetValue(), 10, 64)
			return viewer.SeesRecording(c, catalog.RecordingID(id))
		}
	}
	return false
}
