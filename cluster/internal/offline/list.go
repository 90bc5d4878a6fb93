package offline

import (
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// List describes the recordings that match, as far as the store has them.
func (b *Backup) List(filter client.Filter) []model.Recording { return b.list(filter, false) }

// Newest describes the last recording that matches, as a list of one.
func (b *Backup) Newest(filter client.Filter) ([]model.Recording, error) {
	filter.Limit = 1
	if found := b.list(filter, true); len(found) > 0 {
		return found, nil
	}
	return nil, fault.New(fault.NotFound, "no recording in the backup matches; leave out a filter to see what there is")
}

func (b *Backup) list(filter client.Filter, newestFirst bool) []model.Recording {
	found := []model.Recording{}
	scope := catalog.Scope{Channel: filter.Channel, After: filter.After, NewestFirst: newestFirst}
	for r := range b.Catalog.Recordings.Within(scope) {
		otherStream := filter.Stream != nil && r.Stream != *filter.Stream
		if otherStream || !strings.Contains(r.Channel, filter.Contains) {
			continue
		}
		if found = append(found, rules.Describe(r)); len(found) == filter.Limit {
			break
		}
	}
	return found
}
