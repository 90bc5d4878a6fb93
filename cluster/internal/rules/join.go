package rules

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// JudgeJoin answers a member that asks for a seat. It returns the change to begin, or nil if the
// member has its seat or is getting it already, or a refusal. After fault.Unavailable it may ask again.
func JudgeJoin(m Members, request api.Join) (*catalog.Change, error) {
	name := request.Member.Name()
	earlier := m.changeUnderWay()
	gettingSeat := earlier != nil && earlier.Add == request.Member
	if m.Seats.Has(request.Member) || gettingSeat {
		return nil, nil
	}
	if request.Seated {
		return nil, fault.New(fault.NotFound, "%s has no seat in this cluster", name)
	}
	if format := m.Catalog.Format(); max(request.Reads, catalog.Format1) < format {
		return nil, fault.New(fault.NewerFormat,
			"the cluster is at format %d, which the newcomer's release cannot read; upgrade it", format)
	}
	if err := m.checkNameAndAddressAreFree(name, request.Address); err != nil {
		return nil, err
	}
	if earlier != nil && !m.startsOver(*earlier, request) {
		return nil, fault.New(fault.Unavailable, "it is not this member's turn yet: %s%s",
			DescribeChange(earlier), prefixed("; that waits for "+anOperator, m.adviseOnKeptSeat(earlier)))
	}

	replaced, err := m.replacedBy(request, earlier)
	if err != nil {
		return nil, err
	}
	if replaced == "" && len(m.voters()) >= MaxVoters {
		return nil, fault.New(fault.Limit, "the cluster has %d voters, which is the limit; use --replace", MaxVoters)
	}
	return &catalog.Change{Add: request.Member, Address: request.Address, Remove: replaced}, nil
}

func (m Members) checkNameAndAddressAreFree(name, address string) error {
	for _, s := range m.Seats {
		switch {
		case !m.Reports.Up(s.ID):
		case s.ID.Name() == name:
			return fault.New(fault.Conflict,
				"the name %s is in use by a live member at %s; choose another name, or stop that one first",
				name, s.Address)
		case s.Address == address:
			return fault.New(fault.Conflict,
				"%s is the address of the live member %s; advertise this member's own", s.Address, s.ID.Name())
		}
	}
	return nil
}

// startsOver reports whether a request takes the place of a newcomer that died before it got a vote,
// under the same name or for the same seat.
func (m Members) startsOver(earlier catalog.Change, request api.Join) bool {
	seat, _ := m.Seats.Find(earlier.Add)
	diedAsLearner := earlier.Add != "" && !m.Reports.Up(earlier.Add) && !seat.Voter
	sameName := earlier.Add.Name() == request.Member.Name()
	sameSeat := earlier.Remove != "" && earlier.Remove.Name() == request.Replace
	return diedAsLearner && (sameName || sameSeat)
}

// replacedBy returns whose seat a newcomer takes, if anyone's.
func (m Members) replacedBy(request api.Join, earlier *catalog.Change) (catalog.MemberID, error) {
	name := request.Member.Name()
	if earlier != nil && earlier.Remove != "" {
		return earlier.Remove, nil
	}
	// A member that has lost its directory comes back with a new id, and takes its own former seat.
	if formerSelf, err := Named(m.Seats.Voters(), name); err == nil {
		return formerSelf.ID, nil
	}
	// A member is started with the same line ever after, and the name in it may be another's by now.
	replacedBefore := catalog.Replacement{Newcomer: name, Replaced: request.Replace}
	if request.Replace == "" || slices.Contains(m.Catalog.Replacements, replacedBefore) {
		return "", nil
	}
	old, err := Named(m.Seats, request.Replace)
	return old.ID, err
}
