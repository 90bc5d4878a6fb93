package api

// AppendsRefused is the problem in a status whose voters with room on their disks are no majority.
const AppendsRefused = "appends are refused until more members have room on their disks; reads and purges go on"
