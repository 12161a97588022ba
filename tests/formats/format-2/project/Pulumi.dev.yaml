encryptionsalt: v1:he8mtMDl1CE=:v1:3pVFFPJMELAKgjTM:2/1KbD2Jm10aMn3fc9vTPubQVCVpLg==
