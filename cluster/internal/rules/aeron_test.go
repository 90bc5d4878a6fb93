package rules

import (
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/model"
)

func TestACopyTakesPaddingOnlyAfterTheMessageBeforeIt(t *testing.T) {
	theirs := model.Recording{End: 10, Aeron: &model.Aeron{TermLength: 1 << 16, MTU: 1408, End: 4096}}
	ours := &catalog.Recording{Aeron: &catalog.Aeron{Geometry: theirs.Aeron.Geometry()}}
	for commit, takes := range map[catalog.Mark]bool{
		{Position: 9, Byte: 1024}:  false,
		{Position: 10, Byte: 2048}: true,
		{Position: 10, Byte: 4096}: false,
		{Position: 11, Byte: 8192}: false,
	} {
		entry := AeronForCopy(ours, commit, theirs)
		if (entry != nil) != takes || takes && entry.Tail != (catalog.Mark{Position: 10, Byte: 4096}) {
			t.Errorf("at %+v the copy takes %+v", commit, entry)
		}
	}
}
