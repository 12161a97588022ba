encryptionsalt: v1:jzJrK1rJ6DU=:v1:wr/XPIS7ntR09J8B:J8+kMwsU/741FczwsfTtohxF1oHijQ==
