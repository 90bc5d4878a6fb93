package rules

import "time"

// Room is what a leader knows of the disks of its epoch's voters.
type Room struct {
	// Voters counts them all, the leader too.
	Voters int
	// Roomy and Full count the voters that follow the leader, by what they last said. One that is not
	// connected is in neither.
	Roomy, Full int
}

// followersSuffice reports whether the recordings could go on without the leader's disk.
func (room Room) followersSuffice() bool { return IsMajority(room.Roomy, room.Voters) }

// Admission is a leader's answer to new messages.
type Admission uint8

const (
	// Admitted messages are appended.
	Admitted Admission = iota
	// FollowersFull refuses them, because too few voters have room for them to commit.
	FollowersFull
	// LeaderGivingWay sends the producer on to the next leader, which will have room.
	LeaderGivingWay
	// LeaderFull refuses them, because the leader has no room and no other leader would do better.
	LeaderFull
)

// Admit decides whether a leader takes new messages.
func Admit(leaderHasRoom bool, room Room) Admission {
	switch {
	case !leaderHasRoom && room.followersSuffice():
		return LeaderGivingWay
	case !leaderHasRoom:
		return LeaderFull
	case room.Full == 0:
		return Admitted // followers that are merely away are no reason to speak of a full disk
	case IsMajority(room.Roomy+1, room.Voters):
		return Admitted
	}
	return FollowersFull
}

// GivesWay reports whether a leader whose disk has been full for some time hands leadership over. Disks
// of one size fill together, so it first waits until room must be newer than its own trouble. newsAge is
// how old that knowledge can be.
func GivesWay(fullFor, newsAge time.Duration, room Room) bool {
	return fullFor > newsAge && room.followersSuffice()
}
