from emlpc.syntax import read_source

read_source("absent.emlp")
