package rules

import (
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// describeAeron leaves End at -1 if only the last message can say.
func describeAeron(r *catalog.Recording) *model.Aeron {
	a := r.Aeron
	if a == nil {
		return nil
	}
	end, _ := r.AeronStop()
	return &model.Aeron{
		Channel:         a.Channel,
		OriginalChannel: a.OriginalChannel,
		Session:         a.Session,
		Source:          a.Source,
		TermLength:      a.Geometry.TermLength,
		MTU:             a.Geometry.MTU,
		InitialTermID:   a.Geometry.InitialTermID,
		SegmentLength:   a.SegmentLength,
		DetachedFrom:    a.DeletedBelow,
		Start:           a.Start,
		End:             end,
		Floor:           a.Floor.Byte,
		FloorPosition:   a.Floor.Position,
		Received:        a.Received,
		Began:           shownTime(a.Began),
		Ended:           shownTime(a.Ended),
		Native:          a.Native,
		Exposed:         a.Exposed,
		Subscription:    a.Subscription,
		Fragile:         a.Fragile,
	}
}
