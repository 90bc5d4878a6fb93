package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func TestTheReleasedSideDiffersOnlyInItsBinary(t *testing.T) {
	synced := trial{sides: []side{syncedSide}}.besideReleased()
	b := &bench{clusterctl: "present", releasedClusterctl: "old"}
	var binaries []string
	for _, side := range synced.sides {
		cluster := side.new(b.newGroup()).(*tapedeck)
		binaries = append(binaries, cluster.binary)
		if cluster.settings.level != client.SyncLevel(1) {
			t.Errorf("%s is at sync level %v", side.name, cluster.settings.level)
		}
	}
	if !slices.Equal(binaries, []string{"present", "old"}) {
		t.Errorf("the sides run %q", binaries)
	}
}

func TestTheReleasedColumnHasARatioAndStaysOutOfTheChart(t *testing.T) {
	r := newReport(&bench{rounds: 1, scale: 1, only: []string{"record"}}, "speed", speedSuite.besideReleased())
	r.put("record", ours, 0, 300)
	r.put("record", lastRelease, 0, 400)
	r.finish()
	var table strings.Builder
	if err := r.print(&table); err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(strings.Join(strings.Fields(table.String()), " "), "released 400 0.75×") {
		t.Errorf("the table lacks the ratio:\n%s", &table)
	}
	if chart := r.chart(); !strings.Contains(chart, ">300 MB/s<") || strings.Contains(chart, lastRelease) {
		t.Errorf("the chart should show the present tree alone: %s", chart)
	}
}
